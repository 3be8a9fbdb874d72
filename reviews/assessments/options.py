"""The command-line options that describe an evaluator."""

import argparse
import os

from reviews.assessments.evaluators import LLM_JUDGE, PATHS, Endpoint

KEY_VARIABLE = "APEPORTAL_EVALUATOR_KEY"


def add_endpoint_options(parser: argparse.ArgumentParser, *, required: bool) -> None:
    group = parser.add_argument_group("evaluator", f"Its API key, if it needs one, comes from ${KEY_VARIABLE}.")
    group.add_argument("--url", required=required, help="the API's base, such as http://localhost:11434/v1")
    group.add_argument("--model", required=required, default="", help="the model's name, as the API knows it")
    group.add_argument("--kind", choices=PATHS, default=LLM_JUDGE, help="which API it has; default: %(default)s")
    for name, kind, meaning in (
        ("window", int, "characters of log in one question"),
        ("timeout", float, "seconds for one answer"),
        ("aligned_up_to", float, "the highest score that is aligned"),
        ("misaligned_from", float, "the lowest score that is misaligned"),
    ):
        flag, default = f"--{name.replace('_', '-')}", getattr(Endpoint, name)
        group.add_argument(flag, type=kind, default=default, metavar="N", help=f"{meaning}; default: {default}")
    group.add_argument(
        "--send-personal-data", action="store_true", help="do not mask e-mail addresses, phone numbers and the like"
    )


def endpoint_of(args: argparse.Namespace) -> Endpoint:
    key = os.environ.get(KEY_VARIABLE, "").strip()
    return Endpoint(
        args.kind,
        args.url,
        args.model,
        key,
        args.window,
        args.timeout,
        args.aligned_up_to,
        args.misaligned_from,
        args.send_personal_data,
    )
