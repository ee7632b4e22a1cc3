"""The names and parameters of the activation functions."""

from typing import Any, NamedTuple

from nnbench.drivers.options import Kind, choice, option, parse_number, show_number

# The parameters that each one takes, with their defaults. None has to be given.
PARAMETERS: dict[str, tuple[float | None, ...]] = {
    "sigmoid": (),
    "tanh": (),
    "relu": (),
    "softsign": (),
    "softplus": (),
    "leakyrelu": (0.01,),
    "elu": (1.0,),
    "thresholdedrelu": (1.0,),
    "affine": (None, None),
    "scaledtanh": (None, None),
    "hardsigmoid": (0.2, 0.5),
}
FRACTIONS = ("sigmoid", "hardsigmoid")  # from 0 to 1
BOUNDED = ("sigmoid", "tanh", "softsign", "hardsigmoid", "scaledtanh")
NAME = choice(*PARAMETERS)


class Activation(NamedTuple):
    name: str
    alpha: float = 0.0
    beta: float = 0.0

    def __str__(self) -> str:
        return ":".join([self.name, *map(show_number, (self.alpha, self.beta)[: len(PARAMETERS[self.name])])])


def parse_activation(text: str) -> Activation:
    typed, *given = text.split(":")
    name = NAME.parse(typed)
    defaults = PARAMETERS[name]
    missing = defaults[len(given) :]
    if len(given) > len(defaults) or None in missing:
        raise ValueError(f"expected {':'.join([name, 'ALPHA', 'BETA'][: 1 + len(defaults)])}")
    return Activation(name, *map(parse_number, given), *(value for value in missing if value is not None))


def parse_activations(text: str) -> tuple[Activation, ...]:
    return tuple(map(parse_activation, text.split("+")))


def show_activations(activations: tuple[Activation, ...]) -> str:
    return "+".join(map(str, activations))


def activations_option(usual: tuple[Activation, ...], letters: str, purpose: str) -> Any:
    """Declare --act for a cell whose formula calls its activations by these letters."""
    count = len(letters)
    example = show_activations(usual)

    def parse(text: str) -> tuple[Activation, ...]:
        activations = parse_activations(text)
        if len(activations) not in (count, 2 * count):
            raise ValueError(f"expected {count} of them, as in {example}, or {2 * count} for two directions")
        return activations

    one_set = "+".join(letters)
    kind = Kind(f"{one_set}[+{one_set}]", parse, show_activations)
    return option(usual, kind, f"{purpose}, each NAME[:ALPHA[:BETA]]: {', '.join(PARAMETERS)}.")


SIGMOID = Activation("sigmoid")
TANH = Activation("tanh")
USUAL = (SIGMOID, TANH, TANH)  # of an LSTM
