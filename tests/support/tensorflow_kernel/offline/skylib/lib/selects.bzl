"""Stands in for skylib's conjunction of settings, as a chain of aliases."""

def _config_setting_group(name, match_all):
    first, second = match_all
    native.alias(name = name, actual = select({first: second, "//conditions:default": first}))

selects = struct(config_setting_group = _config_setting_group)
