"""Whether a provider's answer is the reference's."""
