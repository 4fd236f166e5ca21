from headlight.cli import main
from tests.xorg.stand_ins import machine

__all__ = ["machine"]


def test_config_for_a_named_card_needs_no_gpu(machine, capsys):
    assert main(["xorg-conf", "--bus-id", "00000000:3B:00.0"]) == 0
    config = capsys.readouterr().out
    for line in ('BusID "PCI:59@0:0:0"', 'Driver "nvidia"', '"HardDPMS" "False"', "Depth 24"):
        assert line in config
    assert "UseDisplayDevice" not in config


def test_card_that_drives_a_monitor_is_left_its_display(machine, capsys):
    machine.set(gpus=2, monitor=1)
    machine.add_xorg()
    assert main(["xorg-conf", "--gpu", "1"]) == 0
    config, notes = capsys.readouterr()
    assert 'BusID "PCI:75@0:0:0"' in config
    assert f'ModulePath "{machine.folder}"' in config
    assert 'Option "UseDisplayDevice" "None"' in config
    assert "to be a link" in notes
    main(["xorg-conf", "--bus-id", "4b:00.0", "--use-display-device", "default"])
    assert "UseDisplayDevice" not in capsys.readouterr().out


def test_no_card_and_a_bad_address_are_errors(machine, capsys):
    assert main(["xorg-conf"]) == 1
    assert "--bus-id" in capsys.readouterr().err
    assert main(["xorg-conf", "--bus-id", "PCI:59:0:0"]) == 1
    assert "not a PCI address" in capsys.readouterr().err
