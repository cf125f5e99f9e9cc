"""Stands in for skylib's flag rule."""

string_flag = rule(
    implementation = lambda ctx: [],
    build_setting = config.string(flag = True),
    attrs = {"values": attr.string_list()},
)
