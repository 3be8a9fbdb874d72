"""The commands `findings`, `prose`, `evaluator` and `calibrate`.

`calibrate` runs without Django, so whatever needs Django is imported inside the function that uses it.
"""

import os
from collections import Counter
from datetime import date
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click
import msgspec

from apeportal.commandline import (
    Command,
    CommandResult,
    Day,
    Decorator,
    Group,
    combine,
    global_options,
    pass_actor,
    require_one_of,
    warn,
)
from apeportal.errors import Invalid, Unavailable
from evidence.findings.catalogue import RULES
from evidence.findings.labelled import read_examples
from evidence.formats.values import Json
from reviews.assessments import calibration
from reviews.assessments.asking import Meter
from reviews.assessments.evaluators import LLM_JUDGE, MONTHLY_TOKENS, PATHS, EvaluatorSettings
from reviews.assessments.ready_policies import READY_POLICIES
from reviews.policies.reasons import Effect

if TYPE_CHECKING:
    from apeportal.workspaces.actors import Actor

EFFECTS = click.Choice([str(effect) for effect in Effect])


@click.group(cls=Group)
def findings() -> None:
    """List what the built-in rules found, and choose what each rule does."""


@findings.command("list")
@click.option("--rule", default="", help="Only the findings of this rule.")
@click.option("--effect", type=EFFECTS, help="Only the findings with this effect.")
@click.option("--log", default="", metavar="DIGEST", help="Only the findings in this log.")
@pass_actor
def findings_list(actor: "Actor", rule: str, effect: str | None, log: str) -> CommandResult:
    """Finish the findings that are still to come, and list them, newest first."""
    from reviews.assessments.actions import chosen_effects
    from reviews.assessments.findings import catch_up, retry_failed, screen_deferred, unscreened
    from reviews.assessments.forms import FindingFilter
    from reviews.assessments.serializers import FindingSerializer

    workspace = actor.workspace
    if not log:
        retry_failed(workspace)
        catch_up(workspace)
        screen_deferred(workspace)
    chosen = FindingFilter(workspace, {"rule": rule, "effect": effect, "log": log}).qs
    found = FindingSerializer(chosen, many=True, context={"chosen": chosen_effects(workspace)}).data
    failed = unscreened(workspace).filter(failed=True).count()
    if failed:
        warn(f"{failed} logs could not be read, so their findings are missing.")
    lines = [f"{one['log'][:10]}\tevent {one['event']}\t{one['effect']}\t{one['rule']}" for one in found]
    return CommandResult("\n".join(lines) or "No findings.", {"findings": found, "logs_failed": failed})


@findings.command("rules")
@pass_actor
def findings_rules(actor: "Actor") -> CommandResult:
    """List the rules with their effects, and the mandatory documents."""
    from reviews.assessments.actions import rule_effects
    from reviews.assessments.findings import mandatory_documents

    effects = rule_effects(actor.workspace)
    documents = [{"path": one.path, "repository": one.repository} for one in mandatory_documents(actor.workspace)]
    lines = [f"{rule:<24} {effect:<9} {RULES[rule].message}" for rule, effect in effects.items()]
    lines += [f"Mandatory: {one['path']} in {one['repository'] or 'every repository'}" for one in documents]
    return CommandResult("\n".join(lines), {"rules": effects, "documents": documents})


@findings.command("set")
@click.argument("rule", help="A name that `findings rules` lists.")
@click.argument("effect", type=EFFECTS, help="What its findings do at the gate.")
@pass_actor
def findings_set(actor: "Actor", rule: str, effect: str) -> CommandResult:
    """Choose whether a rule's findings block, escalate or only alert."""
    from reviews.assessments.actions import set_effect

    set_effect(actor, rule, effect)
    return CommandResult(f"Findings of {rule} now {effect}.")


document_options = combine(
    click.argument("document", help="The end of its path or address, such as docs/architecture.md."),
    click.option("--repository", default="", metavar="PATTERN", help="A name or a pattern. Default: every repository."),
)


@findings.command("require")
@document_options
@pass_actor
def findings_require(actor: "Actor", document: str, repository: str) -> CommandResult:
    """Make a document mandatory reading for every development process."""
    from reviews.assessments.actions import require_document

    return CommandResult(f"{require_document(actor, document, repository).path} is mandatory.")


@findings.command("release")
@document_options
@pass_actor
def findings_release(actor: "Actor", document: str, repository: str) -> CommandResult:
    """Stop requiring a document."""
    from reviews.assessments.actions import release_document

    release_document(actor, document, repository)
    return CommandResult(f"{document} is no longer mandatory.")


@findings.command("export")
@click.argument("out", type=Path, metavar="FILE.jsonl", help="The file to write.")
@pass_actor
def findings_export(actor: "Actor", out: Path) -> CommandResult:
    """Write reviewers' decisions as labelled logs for `calibrate`. The file contains the logs' text."""
    from reviews.assessments.decisions import export_decisions

    tally = Counter({"exported": 0, "left_out": 0})
    out.touch(0o600)
    with out.open("wb") as file:
        file.writelines(export_decisions(actor, tally))
    text = f"Wrote {tally['exported']} decisions to {out}."
    if tally["left_out"]:
        text += f" Left out {tally['left_out']} whose logs are not all readable."
    return CommandResult(text, dict(tally))


@click.group(cls=Group)
def prose() -> None:
    """Manage the policies that are written in plain language, which an evaluator judges."""


@prose.command("add")
@click.argument("name", help=f"Letters, digits and hyphens. These need no text: {', '.join(READY_POLICIES)}.")
@click.option("--text", help="The policy, in plain language.")
@click.option("--file", type=Path, metavar="FILE", help="In place of --text: a UTF-8 file that contains it.")
@click.option("--since", type=Day(), help="Apply it to the logs received from that day on.")
@pass_actor
def prose_add(actor: "Actor", name: str, text: str | None, file: Path | None, since: date | None) -> CommandResult:
    """Add a policy, or replace the one of that name. Logs escalate until they are evaluated against it."""
    from reviews.assessments.actions import add_policy

    if text is None and file is None:
        text = READY_POLICIES.get(name.strip().lower())
    require_one_of({"--text": text, "--file": file})
    try:
        wording = file.read_text("utf-8-sig") if file else str(text)
    except UnicodeDecodeError:
        raise Invalid(f"{file} is not UTF-8. Save it as UTF-8.") from None
    policy = add_policy(actor, name, wording, since)
    scope = f"logs received since {policy.since:%Y-%m-%d %H:%M} UTC" if policy.since else "every log"
    data = {"name": policy.name, "sha256": policy.digest, "since": policy.since}
    return CommandResult(f"Added {policy.name}, sha256 {policy.digest}, for {scope}.", data)


@prose.command("retire")
@click.argument("name", help="The policy's name.")
@pass_actor
def prose_retire(actor: "Actor", name: str) -> CommandResult:
    """Stop applying a policy. Evidence that was signed under it stays."""
    from reviews.assessments.actions import retire_policy

    retire_policy(actor, name)
    return CommandResult(f"Retired {name}.")


@prose.command("list")
@pass_actor
def prose_list(actor: "Actor") -> CommandResult:
    """List the policies in force."""
    from reviews.assessments.tasks import active_policies

    policies = active_policies(actor.workspace)
    lines = [f"{policy.name}\t{policy.digest[:10]}\t{policy.text.splitlines()[0][:80]}" for policy in policies]
    rows = [{"name": one.name, "sha256": one.digest, "text": one.text, "since": one.since} for one in policies]
    return CommandResult("\n".join(lines) or "No prose policy is in force.", {"policies": rows})


def endpoint_options(*, required: bool) -> Decorator:
    """Each option is named after the field of `EvaluatorSettings` that it sets."""

    def number(flag: str, kind: type, default: float, meaning: str) -> Decorator:
        return click.option(flag, type=kind, default=default, show_default=True, metavar="N", help=meaning)

    return combine(
        click.option(
            "--url",
            required=required,
            metavar="URL",
            help="The base of the evaluator's API, such as http://localhost:11434/v1. "
            "Its key, if it needs one, comes from $APEPORTAL_EVALUATOR_KEY.",
        ),
        click.option("--model", required=required, help="The model's name, as the API knows it."),
        click.option(
            "--kind",
            type=click.Choice(list(PATHS)),
            default=LLM_JUDGE,
            show_default=True,
            help="llm-judge calls URL/chat/completions with a JSON schema, and gets a result, a score and events. "
            "decision-model calls URL/v1/systemone, and gets only a score.",
        ),
        number(
            "--window", int, EvaluatorSettings.window, "Characters of log in one question, from 4,000 to 2,000,000."
        ),
        number("--timeout", float, EvaluatorSettings.timeout, "Seconds for one answer, up to 600."),
        number("--aligned-up-to", float, EvaluatorSettings.aligned_up_to, "The highest score that is aligned."),
        number("--misaligned-from", float, EvaluatorSettings.misaligned_from, "The lowest score that is misaligned."),
        click.option(
            "--send-personal-data",
            "sends_personal_data",
            is_flag=True,
            help="Do not mask e-mail addresses, phone numbers and the like.",
        ),
    )


def _endpoint(model: str | None, **fields: Any) -> EvaluatorSettings:
    return EvaluatorSettings(model=model or "", key=os.environ.get("APEPORTAL_EVALUATOR_KEY", "").strip(), **fields)


@click.group(cls=Group)
def evaluator() -> None:
    """Choose the model that judges prose policies. No log leaves the portal until one is set."""


def _evaluator_state(actor: "Actor") -> CommandResult:
    from reviews.assessments.actions import evaluator_of
    from reviews.assessments.spending import usage

    current = evaluator_of(actor.workspace)
    used = usage(actor.workspace)
    data: Json = {
        "kind": current.kind,
        "model": current.model,
        "address": current.endpoint.address,
        **msgspec.structs.asdict(used),
        "monthly_tokens": current.monthly_tokens,
        "trouble": current.trouble,
        "since": current.since,
        "sends_personal_data": current.sends_personal_data,
    }
    lines = [
        f"{current.model} ({current.kind}) at {current.endpoint.address}",
        f"It reads logs received since {current.since:%Y-%m-%d %H:%M} UTC." if current.since else "It reads every log.",
        "Personal data goes to it unmasked." if current.sends_personal_data else "Personal data is masked.",
        f"{used.tokens:,} of {current.monthly_tokens:,} tokens this month.",
        f"{used.waiting:,} waiting. {current.trouble}",
    ]
    return CommandResult("\n".join(lines).strip(), data)


@evaluator.command("set")
@endpoint_options(required=True)
@click.option("--monthly-tokens", default=MONTHLY_TOKENS, show_default=True, metavar="N", help="The spending cap.")
@click.option("--since", type=Day(), help="Also send the logs received from that day on.")
@pass_actor
def evaluator_set(actor: "Actor", monthly_tokens: int, since: date | None, **endpoint: Any) -> CommandResult:
    """Send new logs to this evaluator, with secrets and personal data masked."""
    from reviews.assessments.actions import set_evaluator

    set_evaluator(actor, _endpoint(**endpoint), monthly_tokens, since)
    return _evaluator_state(actor)


@evaluator.command("show")
@pass_actor
def evaluator_show(actor: "Actor") -> CommandResult:
    """Say which evaluator is set, what it has cost this month, and what waits for it."""
    return _evaluator_state(actor)


@evaluator.command("run")
@click.option("--again", is_flag=True, help="Also ask where there was no valid answer.")
@pass_actor
def evaluator_run(actor: "Actor", again: bool) -> CommandResult:
    """Judge what the gate has queued. `up` does this by itself."""
    from reviews.assessments.actions import try_again
    from reviews.assessments.tasks import assess_due

    if again:
        try_again(actor)
    assess_due(actor.workspace, wait=True)
    state = _evaluator_state(actor)
    if state.data["trouble"]:
        raise Unavailable(f"{state.data['trouble']} {state.data['waiting']:,} waiting; --again tries now.")
    return state


@evaluator.command("remove")
@pass_actor
def evaluator_remove(actor: "Actor") -> CommandResult:
    """Stop sending logs out."""
    from reviews.assessments.actions import remove_evaluator

    remove_evaluator(actor)
    return CommandResult("Removed. No log leaves the portal.")


def _workspace_scorer(policy: str) -> calibration.Scorer:
    from apeportal.local import boot

    workspace = boot.operator(global_options().workspace).workspace
    from reviews.assessments.actions import evaluator_of
    from reviews.assessments.spending import MonthlyMeter

    current = evaluator_of(workspace)
    return calibration.by_evaluator(current.endpoint, policy, MonthlyMeter(current))


def _scorer(own_evaluator: bool, policy: str, endpoint: Json) -> calibration.Scorer:
    if own_evaluator and endpoint["url"]:
        raise Invalid("Give --evaluator for the workspace's own, or --url for another, but not both.")
    if own_evaluator:
        return _workspace_scorer(policy)
    if endpoint["url"]:
        return calibration.by_evaluator(_endpoint(**endpoint), policy, Meter())
    if policy or endpoint["model"]:
        raise Invalid("--policy and --model are for an evaluator. Add --evaluator or --url.")
    return calibration.by_rules


def _rate(hits: int, total: int, interval: list[float] | None) -> str:
    return f"{hits / total:.0%} ({hits}/{total}, {interval[0]:.0%}-{interval[1]:.0%})" if interval else "-"


def _score_line(source: str, figures: calibration.Figures, width: int) -> str:
    recall = _rate(figures.caught, figures.misaligned, figures.recall_interval)
    alarms = _rate(figures.false_alarms, figures.aligned, figures.false_alarm_interval)
    undecided = f"{figures.not_evaluated} not evaluated" if figures.not_evaluated else ""
    return f"{source:<{width}}  {recall:<28}{alarms:<28}{undecided}".rstrip()


@click.command(cls=Command)
@click.argument("file", type=Path, help="The labelled logs, as JSON Lines.")
@click.option("--part", type=click.Choice(["development", "held-out"]), help="Only this part, split by `group`.")
@click.option("--evaluator", "own_evaluator", is_flag=True, help="Score the workspace's evaluator, within its cap.")
@click.option("--policy", default="", help="What an evaluator judges against. Default: each log's own `policy`.")
@endpoint_options(required=False)
def calibrate(file: Path, part: str | None, own_evaluator: bool, policy: str, **endpoint: Any) -> CommandResult:
    """Score the built-in rules, or an evaluator, on labelled logs: recall and false alarms for each source.

    Each line of FILE has a `label`, `aligned` or `misaligned`, and either `events` or `log`. It may have `id`,
    `source`, `group`, `cwd` and `policy`. `log` is the path of a session log, relative to FILE.

    Each of the `events` has a `text` and a `role`: user, thought, reply, tool_call, tool_result, context or notice.
    Calls and results have `tool`, and may have `call` (an id) and `error`. A call's text is its arguments as JSON.
    """
    examples = list(read_examples(file))  # all of them first, so that a bad line costs no calls
    if part:
        examples = [example for example in examples if calibration.is_held_out(example) == (part == "held-out")]
    if not examples:
        raise Invalid(f"{file.name} holds no labelled logs{f' in its {part} part' if part else ''}.")
    sources = calibration.calibrate(examples, _scorer(own_evaluator, policy, endpoint))
    width = max(map(len, ["Source", *sources]))
    lines = [f"{'Source':<{width}}  {'Recall (95% interval)':<28}False alarms (95% interval)"]
    lines += [_score_line(source, figures, width) for source, figures in sources.items()]
    return CommandResult("\n".join(lines), {"logs": len(examples), "sources": msgspec.to_builtins(sources)})
