"""Convert a Llama-style model from the Hugging Face hub for llama.cpp: make_gguf.py NAME OUT."""

import sys
from pathlib import Path

import gguf
from huggingface_hub import snapshot_download
from safetensors.torch import load_file
from transformers import AutoConfig, AutoTokenizer

STORAGE = gguf.GGMLQuantizationType.Q8_0


def describe(writer, config):
    writer.add_file_type(gguf.LlamaFileType.MOSTLY_Q8_0)
    writer.add_block_count(config.num_hidden_layers)
    writer.add_context_length(config.max_position_embeddings)
    writer.add_embedding_length(config.hidden_size)
    writer.add_feed_forward_length(config.intermediate_size)
    writer.add_head_count(config.num_attention_heads)
    writer.add_head_count_kv(config.num_key_value_heads)
    writer.add_layer_norm_rms_eps(config.rms_norm_eps)
    writer.add_rope_dimension_count(config.head_dim)
    writer.add_rope_freq_base(config.rope_parameters["rope_theta"])


def add_vocabulary(writer, folder):
    tokenizer = AutoTokenizer.from_pretrained(folder)
    numbers = range(len(tokenizer))
    control, normal = gguf.TokenType.CONTROL, gguf.TokenType.NORMAL
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(tokenizer.convert_ids_to_tokens(list(numbers)))
    added = tokenizer.added_tokens_decoder
    writer.add_token_types([control if number in added else normal for number in numbers])
    gguf.SpecialVocab(folder, load_merges=True).add_to_gguf(writer)


def add_weights(writer, folder, config):
    names = gguf.TensorNameMap(gguf.MODEL_ARCH.LLAMA, config.num_hidden_layers)
    for name, tensor in load_file(folder / "model.safetensors").items():
        if name.endswith(("q_proj.weight", "k_proj.weight")):
            # transformers rotates the two halves of a head; llama.cpp rotates neighbouring rows.
            halves = tensor.unflatten(0, (-1, 2, config.head_dim // 2))
            tensor = halves.transpose(1, 2).flatten(0, 2)
        target, array = names.get_name(name, try_suffixes=[".weight"]), tensor.float().numpy()
        if array.ndim == 2:
            writer.add_tensor(target, gguf.quantize(array, STORAGE), raw_dtype=STORAGE)
        else:
            writer.add_tensor(target, array)


def main(name, out):
    folder = Path(snapshot_download(name, allow_patterns=["*.json", "*.safetensors"]))
    config = AutoConfig.from_pretrained(folder)
    partial = Path(f"{out}.part")
    writer = gguf.GGUFWriter(partial, "llama")
    describe(writer, config)
    add_vocabulary(writer, folder)
    add_weights(writer, folder, config)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    partial.rename(out)


if __name__ == "__main__":
    main(*sys.argv[1:])
