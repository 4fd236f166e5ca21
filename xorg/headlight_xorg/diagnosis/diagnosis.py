"""One verdict, with advice, for the output of any tool that we know."""

import re
from dataclasses import dataclass

from headlight_xorg.diagnosis.error_lines import likeliest_error_lines
from headlight_xorg.diagnosis.renderer import Renderer, find_renderer
from headlight_xorg.diagnosis.signatures import Finding, explain, signatures
from headlight_xorg.system.logs import plain
from headlight_xorg.system.pci import xorg_bus_id

_WORST_FIRST = ("retry", "fail", "software", "unknown", "warning")
# Failures from this distance on say what happened, and not why.
_SYMPTOM_DISTANCE = 2
_RENDERER_ADVICE = {
    "hardware": "It renders on an NVIDIA GPU. `headlight preflight` also checks the pixels.",
    "hardware-translated": "Warning: it renders on the GPU, but through a translation layer "
    "and not NVIDIA's own OpenGL. Under WSL2 that is normal; use `--display host`.",
    "unknown": "This renderer is not NVIDIA's, and not a software one that headlight knows.",
}


@dataclass(frozen=True)
class Diagnosis:
    """What a log shows: a verdict, the renderer, known faults, and lines that read as errors."""

    verdict: str  # a renderer's verdict, or ok, retry or warning
    renderer: Renderer | None
    findings: list[Finding]
    notes: list[str]
    error_lines: list[str]  # empty where a finding names the cause


def diagnose(text: str) -> Diagnosis:
    """Diagnose a log, or the output of one of the tools that we know."""
    text = plain(text)
    renderer = find_renderer(text)
    table = _smi_table(text)
    findings = explain(text) + _mig_findings(table)
    software = signatures()["software"]
    if (
        renderer
        and renderer.verdict == "software"
        and software not in (f.signature for f in findings)
    ):
        findings.append(Finding(software, renderer.name))
    notes = _frame_rate_notes(text, renderer) + _bus_id_notes(table)
    explained = any(
        found.signature.is_failure and found.signature.distance < _SYMPTOM_DISTANCE
        for found in findings
    )
    error_lines = [] if explained else likeliest_error_lines(text)
    if renderer and renderer.verdict in _RENDERER_ADVICE:
        notes.insert(0, _RENDERER_ADVICE[renderer.verdict])

    verdicts = [finding.signature.verdict for finding in findings]
    if verdicts:
        # Whatever failed after a fault that a retry fixes is only its consequence.
        verdict = verdicts[0] if "retry" in verdicts else min(verdicts, key=_WORST_FIRST.index)
    elif renderer:
        verdict = renderer.verdict
    elif "Fatal server error" in text:
        verdict = "fail"
    else:
        recognized = table or re.search(r"\(II\) (LoadModule|NVIDIA)", text)
        verdict = "ok" if recognized and not error_lines else "unknown"
    return Diagnosis(verdict, renderer, findings, notes, error_lines)


def frame_rates(text: str) -> list[float]:
    """Return the rates that glxgears printed, in frames per second."""
    return [float(rate) for rate in re.findall(r"seconds = {1,9}(\d{1,9}\.\d{1,9}) FPS", text)]


def _frame_rate_notes(text: str, renderer: Renderer | None) -> list[str]:
    notes = []
    rates = frame_rates(text)
    # The banner also appears where nothing caps the rate.
    if "synchronized to the vertical refresh" in text and max(rates, default=0) < 400:
        notes.append(
            "Vsync caps the rate, which is no fault of the GPU: set __GL_SYNC_TO_VBLANK=0."
        )
    if rates and renderer is None:
        notes.append("A frame rate does not tell GPU from CPU. Read the renderer: glxinfo -B.")
    return notes


def _smi_table(text: str) -> list[dict[str, str]]:
    """The rows of `nvidia-smi --query-gpu=... --format=csv`, or nothing for other text."""
    header, *rows = [line.strip().split(", ") for line in text.strip().splitlines()[:65]] or [[]]
    columns = [column.split(" [")[0] for column in header]
    if not {"pci.bus_id", "mig.mode.current", "driver_version", "memory.total"} & set(columns):
        return []
    return [dict(zip(columns, row, strict=True)) for row in rows if len(row) == len(columns)]


def _mig_findings(table: list[dict[str, str]]) -> list[Finding]:
    for row in table:
        mode = row.get("mig.mode.current")
        if mode == "Enabled":
            return [Finding(signatures()["mig"], "mig.mode.current: Enabled")]
        if mode is None and row.get("memory.total") == "[Insufficient Permissions]":
            seen = "memory.total: [Insufficient Permissions] (confirm with mig.mode.current)"
            return [Finding(signatures()["mig"], seen)]
    return []


def _bus_id_notes(table: list[dict[str, str]]) -> list[str]:
    addresses = (row.get("pci.bus_id", "") for row in table)
    return [
        f"{address} is BusID {xorg_bus_id(address)} in xorg.conf."
        for address in addresses
        if re.fullmatch(r"[0-9A-F]{8}:[0-9A-F]{2}:[01][0-9A-F]\.[0-7]", address)
    ]
