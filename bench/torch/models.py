"""Five models from the hub, as their libraries load them in f32, with seeded inputs."""

import dataclasses
import functools
from collections.abc import Callable

import timm
import torch
import transformers

# The lengths of a sentence, a transcript and a prompt, and how many tokens are generated.
SENTENCE, TRANSCRIPT, PROMPT, GENERATED = 128, 32, 128, 16


@dataclasses.dataclass
class Workload:
    """A model in evaluation mode, and one batch for it."""

    model: torch.nn.Module
    inputs: dict[str, torch.Tensor]  # the keyword arguments of the model's forward
    result: str | None  # the field of its output that a user wants, or None for all of it

    def forward(self, model: Callable[..., object] | None = None) -> torch.Tensor:
        """Run the model, or another form of it, on the batch."""
        output = (self.model if model is None else model)(**self.inputs)
        return output if self.result is None else getattr(output, self.result)

    @torch.inference_mode()
    def infer(self, model: Callable[..., object] | None = None) -> torch.Tensor:
        return self.forward(model)

    @torch.inference_mode()
    def generate(self, model: torch.nn.Module | None = None) -> torch.Tensor:
        """Continue a language model's prompt greedily, by `GENERATED` tokens."""
        return (self.model if model is None else model).generate(
            **self.inputs, min_new_tokens=GENERATED, max_new_tokens=GENERATED, do_sample=False
        )

    def training_step(self) -> Callable[[], tuple[torch.Tensor, torch.Tensor]]:
        """Put the model in training mode, and return a step of SGD.

        A step gives the loss and the first weights' gradient. Its rate is 0, so all are alike.
        """
        self.model.train()
        optimizer = torch.optim.SGD(self.model.parameters(), lr=0)

        def step() -> tuple[torch.Tensor, torch.Tensor]:
            optimizer.zero_grad()
            scores = self.forward().flatten(0, -2)
            labels = torch.arange(len(scores)) % scores.shape[1]
            loss = torch.nn.functional.cross_entropy(scores, labels)
            loss.backward()
            optimizer.step()
            return loss.detach(), next(self.model.parameters()).grad

        return step


def _floats(*shape: int) -> torch.Tensor:
    return torch.randn(shape, generator=torch.Generator().manual_seed(0))


def _tokens(*shape: int) -> torch.Tensor:
    return torch.randint(1000, 20000, shape, generator=torch.Generator().manual_seed(0))


def _pretrained(kind: type, name: str) -> torch.nn.Module:
    return kind.from_pretrained(name, dtype=torch.float32).eval()


def resnet(batch: int) -> Workload:
    model = timm.create_model("hf_hub:timm/resnet50.a1_in1k", pretrained=True).eval()
    return Workload(model, {"x": _floats(batch, 3, 224, 224)}, None)


def vit(batch: int) -> Workload:
    model = _pretrained(transformers.AutoModelForImageClassification, "google/vit-base-patch16-224")
    return Workload(model, {"pixel_values": _floats(batch, 3, 224, 224)}, "logits")


def minilm(batch: int) -> Workload:
    """The first sentence is whole, and the others are padded by up to half."""
    model = _pretrained(transformers.AutoModel, "sentence-transformers/all-MiniLM-L6-v2")
    lengths = SENTENCE - torch.arange(batch) * SENTENCE // (2 * batch)
    mask = (torch.arange(SENTENCE) < lengths[:, None]).long()
    inputs = {"input_ids": _tokens(batch, SENTENCE) * mask, "attention_mask": mask}
    return Workload(model, inputs, "last_hidden_state")


def whisper(batch: int) -> Workload:
    """The encoder takes 30 seconds of sound, and the decoder a transcript."""
    model = _pretrained(transformers.WhisperForConditionalGeneration, "openai/whisper-tiny")
    inputs = {
        "input_features": _floats(batch, 80, 3000),
        "decoder_input_ids": _tokens(batch, TRANSCRIPT),
    }
    return Workload(model, inputs, "logits")


def smollm2(batch: int) -> Workload:
    model = _pretrained(transformers.AutoModelForCausalLM, "HuggingFaceTB/SmolLM2-135M-Instruct")
    tokens = _tokens(batch, PROMPT)
    inputs = {"input_ids": tokens, "attention_mask": torch.ones_like(tokens)}
    return Workload(model, inputs, "logits")


# Each is named after its model and its batch size, and loads the model when it is called.
WORKLOADS: dict[str, Callable[[], Workload]] = {
    f"{load.__name__}-{batch}": functools.partial(load, batch)
    for load, batches in {
        resnet: (1, 16),
        vit: (1, 16),
        minilm: (1, 16),
        whisper: (1,),
        smollm2: (1,),
    }.items()
    for batch in batches
}
