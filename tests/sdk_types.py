"""Walks the request types of the official packages."""

import typing_extensions as types


def choices(annotation):
    """The typed dictionaries and literal values that an annotation allows, within unions and lists."""
    if types.is_typeddict(annotation):
        return [annotation]
    arguments = types.get_args(annotation)
    if types.get_origin(annotation) is types.Literal:
        return list(arguments)
    return [choice for argument in arguments for choice in choices(argument)]


def members(dictionary):
    return types.get_type_hints(dictionary)


def dictionaries(dictionary, *path):
    """Those that may stand at the end of a path of members."""
    found = [dictionary]
    for name in path:
        annotations = [members(each)[name] for each in found if name in members(each)]
        found = [choice for annotation in annotations for choice in choices(annotation) if types.is_typeddict(choice)]
    return found


def type_names(dictionary, *path):
    return {name for each in dictionaries(dictionary, *path) for name in choices(members(each).get("type"))}


def field_names(dictionary, *path):
    return {name for each in dictionaries(dictionary, *path) for name in members(each)}
