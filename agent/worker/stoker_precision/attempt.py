"""One attempt at a lower precision: chooses the nodes, writes the models, and simulates the answers."""

import difflib
import json
import re
import tempfile
from pathlib import Path
from typing import Any, Dict, List, Set, Union

from . import calibration, folding, fp16, int8, masks, ranges, rules, running, search
from .model import Model, load
from .rules import Reason
from .weights import Store

Json = Dict[str, Any]
# Where needs opset 9, and scales by channel need 13.
FP16_OPSET, INT8_OPSET = 9, 13
# Each further effort must cut the error by this much again.
FP16_GAIN, INT8_GAIN = 4.0, 2.0


def matching(model: Model, pattern: str) -> Set[str]:
    """`*` stands for any text. A pattern matches a node's name, or its operator."""
    expression = re.compile(".*".join(map(re.escape, pattern.split("*"))))
    return {
        node.name for node in model.nodes() if expression.fullmatch(node.name) or expression.fullmatch(node.op_type)
    }


def calibrated(model: Model, inputs: List[running.Sample], path: Path) -> Dict[str, float]:
    """Calibrates at the first effort only."""
    if not path.exists():
        path.write_text(json.dumps(calibration.scales(model, inputs)))
    scales: Dict[str, float] = json.loads(path.read_text())
    return scales


class Attempt:
    def __init__(self, job: Json) -> None:
        self.job, self.folder, self.samples = job, Path(tempfile.mkdtemp(dir=job["folder"])), job["samples"]
        self.exported = load(Path(job["model"]), Store(self.folder), INT8_OPSET if job["calibration"] else FP16_OPSET)
        self.model = folding.fold(self.exported) if self.samples else self.exported
        self.frozen_mask = folding.froze_a_mask(self.exported, self.model)
        self.can_simulate = bool(self.samples) and not running.has_plugins(self.model)
        self.masks = 0
        self.peaks: Dict[str, float] = {}
        self.scales: Dict[str, float] = {}
        self.kept = {name: Reason.ASKED for pattern in job["keep"] for name in matching(self.model, pattern)}
        self.overruled: Set[str] = set()
        self.lowered: Set[str] = set()
        self.quantised: Set[str] = set()
        self.spared: Set[str] = set()

    def sensitive(self, nodes: List[str], lower: search.Lowering, gain: float) -> Set[str]:
        if not (self.job["effort"] and self.job["automatic"] and self.can_simulate):
            return set()
        return search.sensitive(self.model, self.samples, nodes, lower, gain ** self.job["effort"])

    def choose_fp16(self) -> None:
        self.model, self.masks = masks.soften(self.model, self.samples)
        self.peaks = ranges.peaks(self.model, self.samples)
        chosen = rules.choose(self.model, self.peaks)
        if self.job["automatic"]:
            self.kept = {**chosen, **self.kept}
        self.overruled = {name for name in chosen if chosen[name] == Reason.OVERFLOW}.difference(self.kept)
        nodes = [name for name in fp16.candidates(self.model) if name not in self.kept]
        if not self.job["calibration"]:
            found = self.sensitive(nodes, lambda model, group: fp16.convert(model, group, simulate=True), FP16_GAIN)
            self.kept.update(dict.fromkeys(found, Reason.SENSITIVE))
        self.lowered = set(nodes).difference(self.kept)

    def choose_int8(self) -> None:
        self.scales = calibrated(self.model, self.job["calibration"], self.folder.parent / "scales.json")
        nodes = [name for name in int8.candidates(self.model, self.scales) if name not in self.kept]
        self.spared = self.sensitive(nodes, lambda model, group: int8.convert(model, self.scales, group), INT8_GAIN)
        self.quantised = set(nodes) - self.spared

    def converted(self, simulate: bool) -> Model:
        if not self.job["calibration"]:
            return fp16.convert(self.model, self.lowered, simulate)
        quantised = int8.convert(self.model, self.scales, self.quantised)
        return fp16.convert(quantised, int8.worth_fp16(quantised, self.lowered), simulate)

    def untyped(self) -> Model:
        """For weakly typed TensorRT, which may not fuse attention whose mask is a constant."""
        return masks.soften(self.exported, self.samples)[0] if self.frozen_mask else self.model

    def cache(self) -> str:
        """TensorRT runs a layer in INT8 only if its input has a scale."""
        products = [node for node in self.model.nodes() if node.op_type in rules.PRODUCTS]
        needed = {node.input[0] for node in products if node.name in self.quantised}
        left_out = {node.input[0] for node in products if node.name in self.spared or node.name in self.kept} - needed
        return calibration.cache({name: scale for name, scale in self.scales.items() if name not in left_out})

    def outputs(self, model: Model, name: str) -> List[str]:
        files = [self.folder / f"{name}-{number}.npz" for number in range(len(self.samples))]
        for outputs, path in zip(running.run(model, self.samples), files):
            running.save(outputs, path)
        return list(map(str, files))

    def simulate(self, converted: Model) -> List[List[str]]:
        """Runs the very model that is sent, and also the one that rounds as a GPU does."""
        rounded = [self.outputs(self.converted(simulate=True), "rounded")] if self.lowered else []
        return [*rounded, self.outputs(converted, "converted")]

    def write(self, model: Model, name: str) -> str:
        model.save(self.folder / name / "model.onnx")
        return str(self.folder / name / "model.onnx")

    def run(self) -> Union[Json, str]:
        for pattern in self.job["keep"]:
            if not matching(self.model, pattern):
                names = {name for node in self.model.nodes() for name in (node.name, node.op_type)}
                return {"unmatched": {"pattern": pattern, "similar": difflib.get_close_matches(pattern, names, 3, 0)}}
        if self.job["fp16"]:
            self.choose_fp16()
        if self.job["calibration"]:
            self.choose_int8()
            if not (self.quantised or self.spared):
                return "nothing_to_quantise"
        return {"done": self.outcome()}

    def outcome(self) -> Json:
        converted, floats, nodes = self.converted(simulate=False), self.model.floats(), self.model.nodes()
        # Only a float output can be given a precision.
        kept = [node.name for node in nodes if node.name in self.kept and floats.issuperset(node.output)]
        is_changed = bool(self.masks or self.model.renamed.intersection(kept))
        activations = [name for node in nodes for name in node.output if name in floats]
        return {
            "nodes": len(nodes),
            "kept": [{"node": name, "reason": self.kept[name].value} for name in kept],
            "lowered": len(self.lowered),
            "overruled": len(self.overruled),
            "largest_activation": max(self.peaks.values(), default=None),
            "unmeasured": sum(name not in self.peaks for name in activations) if self.peaks else 0,
            "masks": self.masks,
            "frozen_mask": self.frozen_mask,
            "calibration_inputs": len(self.job["calibration"]),
            "quantised": len(self.quantised),
            "spared": sorted(self.spared),
            "cache": self.cache() if self.scales else None,
            "untyped": self.write(self.untyped(), "untyped") if is_changed else None,
            "typed": self.write(converted, "typed"),
            "simulated": self.simulate(converted) if self.can_simulate else [],
        }
