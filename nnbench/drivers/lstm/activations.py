"""The names and parameters of the activation functions."""

from typing import NamedTuple

from nnbench.drivers.options import Kind, choice, parse_number, show_number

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
    activations = tuple(map(parse_activation, text.split("+")))
    if len(activations) not in (3, 6):
        raise ValueError("expected three activations, or six for two directions, as in sigmoid+tanh+tanh")
    return activations


ACTIVATIONS = Kind("F+G+Q[+F+G+Q]", parse_activations, lambda value: "+".join(map(str, value)))
USUAL = parse_activations("sigmoid+tanh+tanh")
