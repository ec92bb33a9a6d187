"""The figures that the papers state."""

from chainer_acvae.core import Config

# Wang et al., section 3.3: the co-trained adversary's accuracy without censoring.
WANG_BASELINES = {"basic": 0.971, "partial": 0.841, "full": 0.751}

# Moyer et al., Figure 1: (prediction accuracy, post-hoc adversary's accuracy).
MOYER_TABLE = {
    ("adult", "vib"): (0.844, 0.675),
    ("adult", "vfae"): (0.842, 0.882),
    ("adult", "xie"): (0.831, 0.888),
    ("german", "vib"): (0.710, 0.698),
    ("german", "vfae"): (0.720, 0.717),
    ("german", "xie"): (0.695, 0.811),
}


def stated_for(config: Config) -> dict[str, str]:
    """What a paper says of a run with these weights, by the name of our metric."""
    if config.validation or config.nuisance or config.target or config.ignore or config.kinds:
        return {}
    if (config.data, config.method) in MOYER_TABLE:
        return {"prediction_accuracy": f"{MOYER_TABLE[config.data, config.method][0]:.1%}"}
    if (config.data, config.method) != ("mnist", "censored"):
        return {}
    weights = config.lambda_, config.gamma
    if weights == (0, 1):
        return {"adversary_accuracy": f"{WANG_BASELINES[config.cond]:.1%}"}
    if config.cond != "basic" and weights in ((20, 1), (0, 8)):
        return {"adversary_accuracy": "no number; it approaches chance, 10%"}
    return {}
