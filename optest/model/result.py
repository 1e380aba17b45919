"""What a passing check gives back."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Result:
    share: float  # of the bound used on the given inputs, from 0 to 1
    probes: tuple[str, ...] = ()  # those that reached the kernel
    refused: tuple[str, ...] = ()  # probes in which the kernel turned down a call
    left_out: tuple[str, ...] = ()  # probes for which the budget left no time
    varied: tuple[str, ...] = ()  # of "shapes", "scalars" and "indices": those that were tried
    unchecked: tuple[str, ...] = ()  # arrays whose gradient the backward kernel did not return
    compared: bool = True  # False if every result was empty
    notes: tuple[str, ...] = ()

    def __str__(self) -> str:
        lists = {"Refused": self.refused, "Left out": self.left_out, "Unchecked": self.unchecked}
        share = f"Passed, using {self.share:.0%} of the bound"
        return "\n".join(
            [
                f"{share if self.compared else 'Compared no value: every result is empty'}.",
                f"Varied: {', '.join(self.varied)}."
                if self.varied
                else "Not varied: only the given shapes, scalars and indices were tried.",
                *(f"{title}: {', '.join(names)}." for title, names in lists.items() if names),
                *(f"{note}." for note in self.notes),
            ]
        )

    def joined(self, other: "Result") -> "Result":
        """The result of both checks."""
        names = {
            name: tuple(dict.fromkeys((*value, *getattr(other, name))))
            for name, value in vars(self).items()
            if isinstance(value, tuple)
        }
        compared = self.compared or other.compared
        return Result(max(self.share, other.share), **names, compared=compared)
