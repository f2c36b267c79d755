from foresift.engines.ray.checks import check_model

__all__ = ["check_model"]
