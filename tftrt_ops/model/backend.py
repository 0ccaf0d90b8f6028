"""What a backend is given, and what it gives back."""

import contextlib
import dataclasses
from collections.abc import Callable, Collection, Mapping, Sequence
from pathlib import Path
from typing import Any, Protocol

from tftrt_ops.model.graphs import Wiring
from tftrt_ops.model.report import Engine, SignatureReport
from tftrt_ops.model.samples import Sample
from tftrt_ops.model.settings import Settings
from tftrt_ops.model.stored import StoredModel

Progress = Callable[[str], None]
# Runs a signature eagerly on inputs that are known to suit it, given flat and in its own order.
Shortcut = Callable[[Sequence[Any]], Any]


def silent(step: str) -> None:
    """The default `progress`."""


@dataclasses.dataclass(frozen=True)
class Job:
    source: StoredModel
    loaded: Any  # The same model, from tf.saved_model.load.
    # The signatures to convert, with their samples. All others are to be kept as they are.
    samples: Mapping[str, Sequence[Sample]]
    settings: Settings
    progress: Progress = silent
    # For INT8, the samples to calibrate on, if not all.
    calibration: Mapping[str, Sequence[Sample]] | None = None
    stateful: Collection[str] = ()  # As `signatures.stateful` finds them.
    # Those of the samples whose shapes are to get engines of their own.
    specialized: Mapping[str, Sequence[Sample]] = dataclasses.field(default_factory=dict)


@dataclasses.dataclass(frozen=True)
class Outcome:
    signatures: dict[str, SignatureReport]  # One for each in the job.
    notes: list[str] = dataclasses.field(default_factory=list)
    # Given the signatures that missed their tolerance, it replaces their engines in the folder by
    # more exact ones. It gives None if it has nothing left to try.
    more_exact: Callable[[Collection[str]], "Outcome | None"] = lambda missed: None
    # From a preview: gives the graph that each signature would have, if it would change.
    wirings: Mapping[str, Callable[[], Wiring]] = dataclasses.field(default_factory=dict)


@dataclasses.dataclass(frozen=True)
class Opened:
    loaded: Any  # From tf.saved_model.load. It keeps the engines alive.
    # For each engine's name in the model, the name under which its calls are counted.
    engines: Mapping[str, str] = dataclasses.field(default_factory=dict)
    # The saved engines that did not suit this host, and why.
    rebuilt: dict[str, str] = dataclasses.field(default_factory=dict)
    shortcuts: Mapping[str, Shortcut] = dataclasses.field(default_factory=dict)  # By signature.
    # If it has specialized engines: opens it again, so that its calls pass them over.
    general_only: Callable[[], "Opened"] | None = None


class Backend(Protocol):
    """A module with these functions. `runtime.backends` finds it."""

    def builder_held(self) -> contextlib.AbstractContextManager[None]:
        """While this is open, only the first engine pays the many seconds that a builder takes."""

    def preview(self, job: Job) -> Outcome:
        """What `write` would do. It builds and runs nothing."""

    def write(self, job: Job, folder: Path) -> Outcome:
        """Makes the converted model in a new folder, all but its manifest. On a GPU, each engine
        that the samples reach is built, and what TensorRT cannot build is left to TensorFlow."""

    def describe(self, model: StoredModel) -> tuple[str, list[Engine]]:
        """The precision and the engines of a converted model that has no report."""

    def saved_layers(self, model: StoredModel, engine: str) -> list[str] | None:
        """A saved engine's layers, if this host can list them. None if it is not saved built."""

    def engine_errors(
        self, signature: Any, samples: Sequence[Sample]
    ) -> Mapping[str, float] | None:
        """For each engine that the samples reach in a loaded signature, how far it is from its own
        TensorFlow ops on the same inputs. None if the backend cannot tell."""

    def open_model(
        self, model: StoredModel, rebuild: bool, fast_calls: bool | None, strict: bool
    ) -> Opened:
        """Loads a model that has this backend's engines, as `tftrt_ops.load` describes."""
