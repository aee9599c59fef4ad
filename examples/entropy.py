"""A new method from outside the package: entropy minimisation (Grandvalet and Bengio, 2004).

python examples/entropy.py
cd examples && semifed run --data digits --labels 50 --method uda+entropy:Entropy
"""

import semifed


class Entropy(semifed.Part):
    """Pushes the model to be sure of the unlabelled images."""

    trains_on = ("weak",)

    weight: float = 0.1

    def loss(self, turn, step):
        if "weak" not in step.outputs:  # This site has no unlabelled images.
            return None
        log_p = step.outputs["weak"].logits.log_softmax(1)
        return self.weight * step.unlabelled_scale * -(log_p.exp() * log_p).sum(1).mean()


if __name__ == "__main__":
    print(semifed.run(data="digits", labels=50, effort=0.1, parts=[Entropy(weight=0.2)]))
