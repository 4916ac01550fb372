"""What a deployed model does against attacks: filters on its input, and steps on its code."""
