#import "parts.typ": *

#let (about, totals, attention, charts, tables, files) = json(bytes(sys.inputs.report))
#let system = about.system
#let whole = about.kind == "ai-act"
#let period = [#long-day(about.from) to #long-day(about.to)]
#let n(name) = num(totals.at(name))
#let figure-of(name, one, many) = (n(name), if totals.at(name) == 1 { one } else { many })

#set document(title: about.title + ": " + about.scope, author: about.software)
#set text(font: fonts, size: 9.3pt, fill: ink, lang: "en", region: "gb")
#set par(leading: 0.62em, spacing: 0.95em)
#set page(
  paper: "a4",
  margin: (x: 19mm, top: 20mm, bottom: 21mm),
  footer: context text(size: 7.5pt, fill: quiet)[
    #about.title · #about.workspace.name · no. #about.id · #time(about.time) UTC
    #h(1fr) Page #counter(page).display("1 of 1", both: true)
  ],
)
#set heading(numbering: (first, ..rest) => if rest.pos() == () { str(first) })
#show heading.where(level: 1): it => block(above: 24pt, below: 9pt, width: 100%, sticky: true, {
  line(length: 100%, stroke: 0.8pt + navy)
  v(-2pt)
  text(size: 13.5pt, weight: 600, fill: navy)[#counter(heading).display() #h(5pt) #it.body]
})
#show heading.where(level: 2): it => block(above: 15pt, below: 7pt, sticky: true, text(size: 10pt, weight: 600, it.body))
#let section(name, law) = {
  [#heading(name) #label(name)]
  if law != none { block(above: 0pt, sticky: true, text(fill: quiet, law)) }
}
#let lead(body) = block(sticky: true, body)
#let reviewed = bars(
  ("A reviewer, who signed off", totals.changes_with_signed_decision, navy),
  ..if totals.changes_with_derived_approval > 0 { (("A reviewer, on another commit", totals.changes_with_derived_approval, navy),) },
  ("Someone whom the evidence names", totals.changes_with_named_reviewer, sky),
  ("Only its owner", totals.changes_self_reviewed, amber),
  ("No person", totals.changes_unreviewed, red),
  ..if totals.changes_without_agent > 0 { (("Declared as made without an agent", totals.changes_without_agent, grey),) },
)

// The first page

#text(size: 8.5pt, weight: 600, fill: quiet, tracking: 0.6pt, upper(
  if whole [Regulation (EU) 2024/1689 · Articles 12, 14, 19 and 26] else [Records of work by AI agents],
))
#block(above: 10pt, below: 11pt, text(size: 24pt, weight: 600, fill: navy, about.title))
#block(below: 12pt, text(size: 12.5pt, words(
  if whole and system != none { system.name } else if whole { "Workspace " + about.workspace.name } else if about.kind == "subject" { "Commit " + about.subject } else { upper(about.scope.first()) + about.scope.slice(1) },
)))
#line(length: 100%, stroke: 0.8pt + navy)

#facts(
  if about.kind in ("ai-act", "sample") { ("Period", [#period, in UTC, both days included]) },
  if system != none { ("Purpose", words(system.purpose)) },
  if system != none { ("Classification", [#system.risk. #system.role.]) } else if whole {
    ("Scope", [All evidence in the workspace, whichever AI system it concerns])
  },
  ("Prepared", [#long-day(about.time), #about.time.slice(11, 16) UTC, by #who(about.exported_by)]),
  if about.recipient != "" { ("For", words(about.recipient)) },
  if about.workspace.generated { ("Note", text(fill: red)[A generated workspace. Its people and sessions are made up.]) },
)

#v(4pt)
#figures(
  figure-of("processes", "verified process", "verified processes"),
  figure-of("sessions", "signed session", "signed sessions"),
  figure-of("logs_present", "cited log is stored", "cited logs are stored"),
  figure-of("deletions", "deleted log", "deleted logs"),
  figure-of("changes", "commit or support case", "commits or support cases"),
  (n("changes_put_to_a_person"), "sent to a person to decide"),
  figure-of("decisions", "sign-off by a reviewer", "sign-offs by reviewers"),
  figure-of("incidents", "incident", "incidents"),
)

#heading(level: 2, outlined: false)[What needs attention]
#if attention == () [None of the gaps that this report looks for was found.] else {
  table(
    columns: (auto, 1fr, auto),
    inset: (x: 0pt, y: if attention.len() > 12 { 3.2pt } else { 4.6pt }),
    stroke: (x: none, top: none, bottom: 0.4pt + hairline),
    align: (horizon, horizon, horizon + right),
    ..attention.map(point => (
      box(width: 14mm, text(size: 7.8pt, weight: 600, if point.serious { text(fill: red)[Gap] } else { text(fill: quiet)[Note] })),
      point.text,
      context link(label(point.section), text(size: 8pt, fill: quiet)[#point.section, page #locate(label(point.section)).page()]),
    )).flatten(),
  )
}

#if totals.changes > 0 and attention.len() <= 12 [
  #heading(level: 2, outlined: false)[Who reviewed each commit]
  #reviewed
]

#v(1fr)
#note[
  This report states what the records show and where they have gaps. It is not a conformity assessment or legal
  advice. A signature shows who made a statement, not that it is true. Every figure comes from one snapshot of the
  database, and is counted from the rows in report.xlsx and report.json.
]
#pagebreak()

#heading(level: 2, outlined: false)[Contents]
#outline(title: none, depth: 1)

#section("Scope", none)
#if system != none {
  let list(names) = if names == () [any] else { words(names.join(", ")) }
  facts(
    ("AI system", words(system.name)),
    ("Purpose", words(system.purpose)),
    ("Role", system.role),
    ("Risk class", system.risk),
    ("Overseers", if system.overseers == () [none assigned] else { list(system.overseers) }),
    ("Repositories", list(system.repositories)),
    ("Agents", list(system.agents)),
    ("Process types", list(system.process_types)),
  )
  note[As a compliance officer registered it. A process belongs to the system if it matches all of the last three lines.]
  v(4pt)
}
#if whole [
  The report covers the processes that ended from #period.
] else if about.kind == "sample" [
  From a population of #counted(totals.population, "commit", "commits"), #n("drawn") #if totals.drawn == 1 [was] else [were] drawn.
  The population is #if about.commit_list == none [every commit with a verified process that ended in the period] else [the independent list described under Coverage].
  Each commit is ranked by the SHA-256 of the seed, a colon and its id, and the lowest ranks are drawn, so anyone can
  repeat the draw from sheet “population”. The seed is “#words(about.seed)”.
] else if about.kind == "incident" [
  The bundle contains all the evidence about the commits and logs that incident #about.incident reaches.
] else [
  The bundle contains all the evidence about commit #mono(words(about.subject)).
]
Verdicts, reviews and the states of logs are as they stood when it was prepared. All times are UTC.

== Terms
#facts(
  ("Session", [One run of an AI agent. Its logs record the prompts, tool calls and answers.]),
  ("Process", [One piece of work, in one or more sessions. A signed statement describes it and cites each log by digest.]),
  ("Commit", [What a process was about: usually a git commit, but it can also be a support case or a log. The workbook calls it a change or a subject.]),
  ("Signed session", [A session whose logs verified evidence cites. A log is stored if the portal has its bytes.]),
  ("Sign-off", [A reviewer's signed decision to approve or reject a commit.]),
  ("Verified", [Signed by a key that the organisation trusts for that kind of evidence, and not merely reported by a runtime. Nothing else is counted.]),
  ("Gate", [The automatic check of a commit's evidence. It passes, blocks, or escalates, which means that a person must decide.]),
)

#if not whole {
  [== Commits]
  rows(
    tables.changes,
    empty: [No commit has a verified process.],
    ("Commit", auto, "subject", short),
    ("Repository", 1fr, "repository", words),
    ("Title", 1.4fr, "title", words),
    ("Gate", auto, "verdict", words),
    ("Human review", auto, "human_review", words),
  )
  if tables.drawn_in_vain.count > 0 {
    [== Drawn for the sample, but without verified evidence]
    rows(tables.drawn_in_vain, ("Commit", 1fr, "change", change => mono(words(change))))
  }
}

#section("Logging", [Article 12: events are recorded automatically over the system's lifetime.])
#if totals.processes == 0 [There is no verified process in this scope.] else [
  #counted(totals.processes, "verified process", "verified processes") ended on
  #counted(totals.days_of_use, "day", "days"). Use began at #time(charts.first_start) and last ended at
  #time(charts.last_end). The evidence cites #counted(totals.logs, "log", "logs") of #counted(totals.sessions, "session", "sessions"), in which
  #counted(totals.tool_calls, "tool call is", "tool calls are") recorded. Sheet “processes” has the start and end of each use.

  #if whole [
    == Processes that ended, by #charts.unit
    #over-time(charts.processes)

    == Types of process
    #bars(..charts.types.map(((name, count)) => (name, count, navy)))
  ] else [
    == Processes
    #rows(
      tables.processes,
      ("Commit", auto, "subjects", short),
      ("Type", 1fr, "process_type", words),
      ("Owner", 1.3fr, "owner", words),
      ("Started", auto, "started", time),
      ("Ended", auto, "ended", time),
      ("Logs", auto, "logs", num),
    )
  ]

  == State of the cited logs
  #bars(
    ("Stored, with the signed digest", totals.logs_present - totals.logs_restricted, navy),
    ("Stored, but restricted from reading", totals.logs_restricted, amber),
    ("Expired under a retention rule", totals.logs_expired, grey),
    ("Erased on request", totals.logs_erased, grey),
    ("Replaced by a redacted copy", totals.logs_redacted, grey),
    ("Missing: never received", totals.logs_missing, red),
    ("Altered: differs from what was signed", totals.logs_altered, red),
  )
  #note[
    Processes that cite no log: #n("processes_without_logs"). Logs with unreadable records: #n("logs_partly_unreadable").
    Sessions that are not signed, as no verified evidence cites them: #n("uncited_sessions"). Other logs of the cited sessions, which no verified evidence cites:
    #n("uncited_logs_of_cited_sessions").
  ]

  #if tables.absent_logs.count > 0 [
    == Missing and altered logs
    #rows(tables.absent_logs, ("Log", 1fr, "log", mono), ("State", 20mm, "state", words), ("Cited by", auto, "statements", short))
  ]

  == Harnesses, models and tools
  #rows(
    tables.components,
    empty: [The evidence names none.],
    ("Kind", auto, "kind", kind => if kind == "mcp_server" [MCP server] else { upper(kind.first()) + kind.slice(1) }),
    ("Name", 1.6fr, "name", words),
    ("Versions", 1fr, "versions", words),
    ("Processes", auto, "processes", num),
    ("First", auto, "first", day),
    ("Last", auto, "last", day),
  )
]
#if totals.uncounted > 0 [
  == Statements that are not counted
  #rows(
    tables.uncounted,
    ("Statement", auto, "statement", short),
    ("Commit", auto, "subjects", short),
    ("Why", 1fr, "why", words),
    ("Claimed owner", 1fr, "owner", words),
    ("Ended", auto, "ended", time),
  )
]

#if totals.reported > 0 [
  == Executions that a runtime reported
  #lead[The portal signs what a runtime tells it, which shows only who reported it and when. These are not counted as verified.]
  #rows(
    tables.reported,
    ("Statement", auto, "statement", short),
    ("About", auto, "subjects", short),
    ("Reported by", 1fr, "owner", words),
    ("Result", auto, "result", result => words(lower(result))),
    ("Started", auto, "started", time),
    ("Ended", auto, "ended", time),
  )
]

#section("Human oversight", [Articles 14 and 26(2): natural persons oversee the system while it is in use.])
#let changes(excerpt) = rows(
  excerpt,
  ("Commit", auto, "subject", short),
  ("Repository", 1fr, "repository", words),
  ("Title", 1.2fr, "title", words),
  ("Owner", 1fr, "owner", words),
  ("Ended", auto, "ended", day),
  ("Gate", auto, "verdict", words),
)
#if totals.changes + totals.decisions == 0 [There is no commit to oversee in this scope.] else [
  The gate escalated #n("changes_escalated") of #counted(totals.changes, "commit", "commits").
  #if totals.changes_put_to_a_person > 0 [A person was asked to decide on #n("changes_put_to_a_person").]
  #if totals.changes_unasked > 0 [For #n("changes_unasked"), nobody was asked: no review was opened.]
  #if totals.decisions == 0 [There is no sign-off.] else [
    Reviewers signed #counted(totals.approvals, "approval", "approvals") and
    #counted(totals.rejections, "rejection", "rejections").
  ]
  #if totals.median_hours_to_decide != none [
    From escalation to decision, the median time was #duration(totals.median_hours_to_decide) and the longest
    #duration(totals.longest_hours_to_decide).
  ]
  #if totals.emergency_exceptions > 0 [Emergency exceptions, which let a commit through unreviewed: #n("emergency_exceptions").]
  Reviews still open: #n("reviews_open").

  == Who reviewed each commit
  #reviewed
  #note[A name in the evidence is its producer's claim. Only a sign-off shows that a reviewer acted. A review by another agent is not counted.]

  == What the gate says now
  #bars(
    ("Pass", totals.changes_passing, navy),
    ("Escalate: a decision is needed", totals.changes_undecided, amber),
    ("Block", totals.changes_blocked, red),
    ..if totals.changes_not_judged > 0 { (("Not judged", totals.changes_not_judged, grey),) },
  )
  #if charts.rules != () {
    note[Most frequent reasons, with the number of commits: #charts.rules.map(((rule, count)) => [#words(rule) (#num(count))]).join(", ").]
  }

  #if totals.decisions > 0 [
    == Reviewers
    #rows(
      tables.reviewers,
      ("Name", 1fr, "reviewer", words),
      ("Address", 1.2fr, "email", words),
      ..if system != none { (("Assigned", auto, "assigned_overseer", yes),) },
      ("Approved", auto, "approved", num),
      ("Rejected", auto, "rejected", num),
      ("Median time", auto, "median_hours", duration),
    )
  ]
  #if totals.decisions + totals.emergency_exceptions > 0 [
    == Sign-offs and exceptions
    #rows(
      tables.decisions,
      ("Commit", auto, "subject", short),
      ("Decision", auto, "decision", words),
      ("By", 1fr, "reviewer", words),
      ("Signed", auto, "decided", time),
      ("After", auto, "hours", duration),
      ("Reason", 2fr, "reason", words),
    )
  ]
  #if whole {
    for (title, excerpt) in (
      ([Escalated, and not yet decided], tables.undecided),
      ([Reviewed by no person], tables.unreviewed),
      ([Reviewed only by the owner], tables.self_reviewed),
    ) {
      if excerpt.count > 0 [
        == #title
        #changes(excerpt)
      ]
    }
  }
]

#section("Retention", [Articles 19 and 26(6): logs are kept for at least six months, unless other law provides otherwise.])
#let deletions(excerpt, empty) = rows(
  excerpt,
  empty: empty,
  ("Log", auto, "log", short),
  ("How", auto, "how", words),
  ("When", auto, "deleted", day),
  ("Ground", 1.7fr, "ground", words),
  ("Approved by", 1fr, "approved_by", words),
  ("Record", auto, "record", short),
)
#lead[
  Listed here are the workspace's rules and holds since the period began, and every deletion of a log in scope#if whole [ or made during the period].
  #if whole [Some deletions may therefore concern processes outside the period.]
  A deleted log's evidence stays, with a signed record of the deletion.
]

== Rules
#rows(
  tables.retention_rules,
  empty: [No rule is set, so no log expires.],
  ("Repository", 1.4fr, "repository", words),
  ("Process type", 1fr, "process_type", words),
  ("Months", auto, "months", num),
  ("Registry copies", auto, "removes_copies", removes => if removes [deleted] else [left]),
  ("Since", auto, "since", day),
  ("Until", auto, "until", until => if until == "" [in force] else { day(until) }),
  ("Set by", 0.8fr, "set_by", who),
)
#note[
  A session's logs expire together, by the longest rule that any of them could fall under. They are kept longer
  while there is a hold, an open review, incident or access request, or a recorded ground for keeping them.
]

== Legal holds
#rows(
  tables.holds,
  empty: [None.],
  ("No.", auto, "hold", num),
  ("Covers the whole sessions of", 2fr, "covers", words),
  ("Placed by", 1fr, "placed_by", who),
  ("Placed", auto, "placed", day),
  ("Released", auto, "released", released => if released == "" [in force] else { day(released) }),
)

== Logs deleted before six months had passed
#deletions(tables.early_deletions, [None.])

== Other deletions
#deletions(tables.other_deletions, [None.])

#section("Incidents", [Articles 26(5) and 73: risks and serious incidents are reported. Which are serious is the organisation's decision.])
#rows(
  tables.incidents,
  empty: [No recorded incident bears on this scope.],
  ("No.", auto, "incident", num),
  ("Incident", 1.3fr, "title", words),
  ("Aware", auto, "aware", time),
  ("Closed", auto, "closed", closed => if closed == "" [open] else { day(closed) }),
  ("Commits", auto, "subjects_in_scope", num),
  ("Reported", 1fr, "reported", words),
  ("Conclusion", 1fr, "conclusion", words),
)
#if tables.triage.count > 0 [
  == What the incident reaches
  #rows(
    tables.triage,
    ("Commit", auto, "subject", short),
    ("Uncited log", auto, "log", short),
    ("Status", auto, "status", words),
    ("Decision", auto, "decision", words),
    ("By", 1fr, "decided_by", words),
    ("Note", 2fr, "note", words),
  )
]

#section("Policy changes", [Changes to the gate's rules, trusted keys, retention rules and registered systems during the period.])
#rows(
  tables.policy_changes,
  empty: [The audit trail records none.],
  ("Entry", auto, "entry", num),
  ("Time", auto, "time", time),
  ("By", 20mm, "actor", who),
  ("What changed", 42mm, "action", words),
  ("Particulars", 1fr, "details", words),
)

#section("Coverage", [Evidence cannot prove its own completeness. Only a list from another source can show what is absent.])
#if about.commit_list == none [
  No independent list of commits or deployments was given. Work that left no evidence does not appear here.
] else [
  #lead[
    An independent list names #counted(totals.listed, "commit", "commits") in the period, or with no date.
    #if totals.listed_outside_period > 0 [It dates #n("listed_outside_period") more outside the period, and those are left out.]
  ]
  #bars(
    ("With verified evidence", totals.listed_with_evidence, navy),
    ("Declared as made without an agent", totals.listed_without_agent, grey),
    ("Without verified evidence", totals.listed_without_evidence, red),
  )
  #note[SHA-256 of the list: #mono(about.commit_list)]
  #if tables.gaps.count > 0 [
    == Commits without verified evidence
    #rows(
      tables.gaps,
      ("Commit", auto, "commit", short),
      ("Found", auto, "coverage", words),
      ("Date", auto, "time", day),
      ("Author", 1fr, "author", words),
      ("Title", 1.3fr, "title", words),
    )
  ]
]

== Registries that evidence is collected from
#rows(
  tables.registries,
  empty: [None is connected. Evidence was uploaded or imported.],
  ("Registry", 1fr, "name", words),
  ("Last read", 1fr, "last_sync", time),
  ("State", 1fr, "failing", failing => if failing [not syncing] else [syncing]),
)

#section("Duties", [Article 113, as amended by Regulation (EU) 2026/1744.])
#lead[
  These duties bind high-risk AI systems while they operate. They do not automatically govern a tool that helped to
  make another product. The classification is the organisation's own.
]
#rows(
  tables.duties,
  ("Duty", 1.5fr, "provisions", words),
  ("Binds the", auto, "binds", words),
  ("Applies from", 36mm, "applies_from", words),
  ("Applies in this period", 1fr, "here", words),
)

== Related controls
#rows(
  tables.controls,
  ("Section", auto, "section", words),
  ("AI Act", auto, "ai_act", words),
  ("OWASP AISVS", auto, "owasp_aisvs", words),
  ("ISO/IEC 42001", auto, "iso_42001", words),
  ("SOC 2", 1fr, "soc_2", words),
)
#note[The table shows where to look for each control's records. It does not say that a control is met.]

#section("Verification", none)
This document came in a zip with #counted(files.envelopes, "original signed envelope", "original signed envelopes"),
#if about.with_logs { counted(files.logs, "session log", "session logs") } else [no session logs],
and a signed manifest of every file.
#if about.with_logs [Deleted and restricted logs are never included.]
Get the portal's public key from its operator. This command needs no database or network, and fails if any file was
changed, added or removed:

#block(fill: wash, inset: 8pt, width: 100%, mono("apeportal verify report.zip --key KEY.pub"))

#facts(
  ("Signing key", text(size: 8.3pt, mono(about.key))),
  ("Audit trail", [
    #counted(about.trail.sequence, "entry", "entries"). #if about.trail.checkpoint == none [No checkpoint is signed yet.] else [The last signed checkpoint covers entry #num(about.trail.checkpoint).]
  ]),
  ("Last entry", text(size: 8.3pt, mono(about.trail.hash))),
  ("Last audit", if about.last_audit == none [The stored record has not been audited.] else [
    #time(about.last_audit.time). Problems in stored envelopes, logs and the trail: #num(about.last_audit.problems).
  ]),
  ("Made by", about.software),
)

== Keys
#rows(
  tables.keys,
  ("Name", 1fr, "name", words),
  ("Fingerprint", auto, "fingerprint", short),
  ("Trusted for", 1.3fr, "purposes", words),
  ("State", auto, "state", words),
  ("Added", auto, "added", day),
)
#note[Digests are cut to ten digits, and long text ends in […]. The workbook and the JSON have both in full.]
