"""Convert a model from the Hugging Face hub for llama.cpp: make_gguf.py NAME OUT.

It knows SmolLM2, and those Granite 4 models that have neither Mamba layers nor experts.
"""

import sys
import tempfile
from pathlib import Path

import gguf
from huggingface_hub import hf_hub_download
from safetensors.torch import load_file
from transformers import AutoConfig, AutoTokenizer

STORAGE = gguf.GGMLQuantizationType.Q8_0
# By model type: llama.cpp's names for the architecture, and for the rule that splits text.
FAMILIES = {"llama": ("llama", "smollm"), "granitemoehybrid": ("granite", "dbrx")}


def head_size(config):
    return config.hidden_size // config.num_attention_heads


def describe(writer, config):
    writer.add_file_type(gguf.LlamaFileType.MOSTLY_Q8_0)
    writer.add_block_count(config.num_hidden_layers)
    writer.add_context_length(config.max_position_embeddings)
    writer.add_embedding_length(config.hidden_size)
    writer.add_feed_forward_length(config.intermediate_size)
    writer.add_head_count(config.num_attention_heads)
    writer.add_head_count_kv(config.num_key_value_heads)
    writer.add_layer_norm_rms_eps(config.rms_norm_eps)
    writer.add_rope_dimension_count(head_size(config))
    writer.add_rope_freq_base(config.rope_parameters["rope_theta"])
    if writer.arch == "granite":
        writer.add_embedding_scale(config.embedding_multiplier)
        writer.add_attention_scale(config.attention_multiplier)
        writer.add_residual_scale(config.residual_multiplier)
        writer.add_logit_scale(config.logits_scaling)


def add_vocabulary(writer, tokenizer, config, splitter):
    numbers = range(len(tokenizer))
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre(splitter)
    writer.add_token_list(tokenizer.convert_ids_to_tokens(list(numbers)))
    kinds = [gguf.TokenType.NORMAL for _ in numbers]
    for number, token in tokenizer.added_tokens_decoder.items():
        # The server does not print a control token, and it has to see <tool_call> to find a call.
        kinds[number] = gguf.TokenType.CONTROL if token.special else gguf.TokenType.USER_DEFINED
    writer.add_token_types(kinds)
    with tempfile.TemporaryDirectory() as folder:
        tokenizer.save_pretrained(folder)
        config.save_pretrained(folder)
        gguf.SpecialVocab(folder, load_merges=True).add_to_gguf(writer)


def llama_tensors(folder):
    """The weights by Llama's names. Granite stacks two of a layer's matrices in one tensor."""
    for name, tensor in load_file(folder / "model.safetensors").items():
        layer, _, matrix = name.partition(".shared_mlp.")
        if matrix == "input_linear.weight":
            gate, up = tensor.chunk(2)
            yield f"{layer}.mlp.gate_proj.weight", gate
            yield f"{layer}.mlp.up_proj.weight", up
        else:
            yield f"{layer}.mlp.down_proj.weight" if matrix else name, tensor


def add_weights(writer, folder, config):
    names = gguf.TensorNameMap(gguf.MODEL_ARCH.LLAMA, config.num_hidden_layers)
    for name, tensor in llama_tensors(folder):
        if name.endswith(("q_proj.weight", "k_proj.weight")):
            # transformers rotates the two halves of a head; llama.cpp rotates neighbouring rows.
            halves = tensor.unflatten(0, (-1, 2, head_size(config) // 2))
            tensor = halves.transpose(1, 2).flatten(0, 2)
        target, array = names.get_name(name, try_suffixes=[".weight"]), tensor.float().numpy()
        if array.ndim == 2:
            writer.add_tensor(target, gguf.quantize(array, STORAGE), raw_dtype=STORAGE)
        else:
            writer.add_tensor(target, array)


def main(name, out):
    # These ask for files by name, which a mirror of the hub serves even if it cannot list them.
    config, tokenizer = AutoConfig.from_pretrained(name), AutoTokenizer.from_pretrained(name)
    folder = Path(hf_hub_download(name, "model.safetensors")).parent
    partial = Path(f"{out}.part")
    architecture, splitter = FAMILIES[config.model_type]
    writer = gguf.GGUFWriter(partial, architecture)
    describe(writer, config)
    add_vocabulary(writer, tokenizer, config, splitter)
    add_weights(writer, folder, config)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    partial.rename(out)


if __name__ == "__main__":
    main(*sys.argv[1:])
