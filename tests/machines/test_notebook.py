import asyncio
import os
import sys
from pathlib import Path

import nbformat
from nbclient import NotebookClient

from tests.support import ROOT
from tests.xorg.stand_ins import write_script


def test_the_notebook_trains_and_shows_the_agent(tmp_path, monkeypatch):
    """The script that installs is a stand-in here. `make test-container` runs the real one."""
    (upload := tmp_path / "my upload/scripts").mkdir(parents=True)
    write_script(upload / "setup-container.sh", 'touch "$(dirname "$0")/$1"')
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
    monkeypatch.setenv("IPYTHONDIR", str(tmp_path / "ipython"))
    notebook = nbformat.read(ROOT / "machines/notebook.ipynb", as_version=4)
    nbformat.validate(notebook)
    cells = {cell.id: cell for cell in notebook.cells}
    cells["parameters"].source += '\nARGUMENTS, RUN_ID = ["--max-steps=300"], "it\'s $mine"'
    cells["parameters"].source += '\nSOURCE, PACKAGES = "my upload", ["installed"]'
    NotebookClient(notebook).execute(cwd=str(tmp_path))
    assert list(tmp_path.glob("*/scripts/installed")) and not (upload / "installed").exists()
    assert "data:video/mp4;base64," in str(cells["watch"].outputs)
    assert (tmp_path / "results/it's $mine/Beacon.onnx").exists()


def test_a_cell_shows_one_bar_and_can_be_interrupted_and_resumed(tmp_path, monkeypatch):
    monkeypatch.setenv("IPYTHONDIR", str(tmp_path / "ipython"))
    sources = [
        "import functools, headlight\n"
        "train = functools.partial(headlight.train, 'CartPole-v1', display='none')\n"
        "train(max_steps=10**8, set={'summary_freq': 100})",
        "step = max(int(p.stem.rpartition('-')[2]) for p in Path().glob('results/*/*/Cart*.pt'))\n"
        "train(resume=True, max_steps=step + 5000, quiet=True)",
    ]
    cells = [nbformat.v4.new_code_cell(f"from pathlib import Path\n{each}") for each in sources]

    class Interrupting(NotebookClient):
        frames = 0

        def process_message(self, message, *where):
            if message["msg_type"] == "update_display_data":
                self.frames += 1
                if self.frames == 1:
                    self.interrupt = asyncio.ensure_future(self.km.interrupt_kernel())
            return super().process_message(message, *where)

    Interrupting(nbformat.v4.new_notebook(cells=cells), allow_errors=True).execute(cwd=tmp_path)
    stopped, resumed = (cell.outputs for cell in cells)
    [bar] = [output.data for output in stopped if output.output_type == "display_data"]
    text = "".join(output.get("text", "") for output in stopped)
    assert "/100M" in bar["text/html"] and text.count("steps/s") == 1 and "Stopped." in text
    assert stopped[-1].ename == "KeyboardInterrupt"
    assert [output.output_type for output in resumed] == ["execute_result"], resumed
