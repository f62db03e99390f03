"""All that a program can rely on, as plain data. Run it on a release to write that release's fixture."""

import inspect
import json

import typer

import featcore
import featpipe
from featflows.cli import app
from featflows.flow import run_flow


def parameters(function):
    found = inspect.signature(function).parameters.values()
    return [
        f"{each.kind.name.lower()} {each.name}" + f"={each.default!r}" * (each.default is not each.empty)
        for each in found
        if each.name != "self" and not each.name.startswith("_")
    ]


def signatures():
    found = {"featflows.flow.run_flow": parameters(run_flow.fn)}
    for package in (featcore, featpipe):
        for name in package.__all__:
            thing, path = getattr(package, name), f"{package.__name__}.{name}"
            is_error = inspect.isclass(thing) and issubclass(thing, Exception)
            found[path] = [] if is_error or thing is featpipe.Settings else parameters(thing)
            for member, value in inspect.getmembers(thing) if inspect.isclass(thing) else ():
                function = getattr(value, "fget", value)
                if (
                    member[0] != "_"
                    and str(getattr(function, "__module__", "")).startswith("feat")
                    and callable(function)
                ):
                    found[f"{path}.{member}"] = parameters(function)
    return found


def commands():
    def describe(parameter):
        flags = "/".join(parameter.opts) if parameter.opts[0].startswith("-") else "argument"
        return f"{flags} {'required' if parameter.required else parameter.default}"

    group = typer.main.get_command(app)
    return {
        name: [describe(each) for each in command.params] for name, command in {"": group, **group.commands}.items()
    }


def run_file_keys():
    schema = featpipe.Settings.model_json_schema()
    sections = {"": schema}
    for name, key in schema["properties"].items():
        for choice in key.get("anyOf", [key]):
            if "$ref" in choice:
                sections[name] = schema["$defs"][choice["$ref"].rpartition("/")[2]]
    return {
        name: [
            f"{key} {'required' if key in section.get('required', ()) else key in sections or about.get('default')}"
            for key, about in section["properties"].items()
        ]
        for name, section in sections.items()
    }


if __name__ == "__main__":
    print(json.dumps({"signatures": signatures(), "commands": commands(), "run_file": run_file_keys()}, indent=1))
