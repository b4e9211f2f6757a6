"""The `codecs` command."""

from typing import Annotated

from typer import Option


def codecs(
    check: Annotated[
        str | None, Option(metavar="SPEC", help="Test that this codec keeps the interface's rules.")
    ] = None,
    compile_now: Annotated[
        bool, Option("--compile", help="Compile the hot loops now, rather than at first use.")
    ] = False,
) -> None:
    """List the codecs, with their options and shipped models."""
    from csilink.codecs.bundle import list_shipped_models
    from csilink.codecs.conformance import check_codec
    from csilink.codecs.registry import find_family, list_codec_names
    from csilink.codecs.warm import warm_up
    from csilink.errors import SpecError

    if compile_now:
        warm_up()
        return
    if check:
        check_codec(check)
        print(f"{check} conforms")
        return
    for name in list_codec_names():
        try:
            family = find_family(name)
        except SpecError as error:
            print(f"{name}: {error}")
            continue
        print(f"{name}: {family.summary}")
        for option, field in family.options.model_fields.items():
            default = "" if field.default is None else f" (default {field.default})"
            print(f"    {option:<12} {field.description or ''}{default}")
        if family.models:
            choices = ", or ".join([*list_shipped_models(name), "a file from `csilink train`"])
            print(f"    {'model':<12} {choices}")
