from tests.xorg.stand_ins import driverless_machine, machine

__all__ = ["driverless_machine", "machine"]
