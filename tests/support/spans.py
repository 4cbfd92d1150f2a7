"""Collects OpenTelemetry spans in memory."""

from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from autograms_ctx import (
    Autogram,
)
from autograms_ctx.otel import Tracing


class Spans:
    """A tracer provider, and the spans that have ended in it."""

    def __init__(self):
        self.provider, self._exporter = (
            TracerProvider(shutdown_on_exit=False),
            InMemorySpanExporter(),
        )
        self.provider.add_span_processor(SimpleSpanProcessor(self._exporter))
        self.own = self.provider.get_tracer("user").start_as_current_span

    def bot(self, program, model=None, content=False):
        tracing = Tracing(content, tracer_provider=self.provider)
        return Autogram(program, model=model, observers=[tracing])

    def all(self, name=""):
        ended = self._exporter.get_finished_spans()
        return [span for span in ended if span.name.startswith(name)]

    def trees(self, parent=None):
        """Each span as its name, or with its children. None may reach outside its parent's time."""
        found = []
        for span in sorted(self.all(), key=lambda span: span.start_time):
            if (span.parent and span.parent.span_id) == (parent and parent.context.span_id):
                assert not parent or parent.start_time <= span.start_time
                assert not parent or span.end_time <= parent.end_time
                children = self.trees(span)
                found.append({span.name: children} if children else span.name)
        return found

    def text(self):
        return "".join(span.to_json() for span in self.all())
