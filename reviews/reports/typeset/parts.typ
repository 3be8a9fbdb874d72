// The report's colours, figures, tables and charts.

#let fonts = ("Noto Sans", "Noto Sans CJK JP")
#let ink = rgb("#1b2029")
#let quiet = rgb("#565f6e")
#let hairline = rgb("#d5d9e0")
#let wash = rgb("#f3f5f8")
#let navy = rgb("#1f3a8a")
#let sky = rgb("#7f9be6")
#let red = rgb("#b01e28")
#let amber = rgb("#d9970f")
#let grey = rgb("#a3abb8")

#let num(value) = if value == none { "–" } else if type(value) == float { str(value) } else {
  str(value).clusters().rev().chunks(3).map(group => group.rev().join()).rev().join(",")
}
#let counted(count, one, many) = [#num(count) #if count == 1 { one } else { many }]
#let time(value) = if value == "" { "–" } else { value.slice(0, 10) + " " + value.slice(11, 16) }
#let day(value) = if value == "" { "–" } else { value.slice(0, 10) }
#let long-day(value) = {
  let (year, month, day) = value.slice(0, 10).split("-").map(int)
  datetime(year: year, month: month, day: day).display("[day padding:none] [month repr:long] [year]")
}
#let duration(hours) = if hours == none { "–" } else if hours < 1 / 60 { "under 1 min" } else if hours < 1 {
  str(int(calc.round(hours * 60))) + " min"
} else if hours < 48 { str(calc.round(hours, digits: 1)) + " h" } else {
  str(calc.round(hours / 24, digits: 1)) + " days"
}
#let mono(value) = text(font: "DejaVu Sans Mono", size: 0.92em, value)
// A cell may hold several digests, or the start of a long list of them.
#let short(value) = if value == "" { "–" } else {
  mono(value.slice(0, calc.min(10, value.len())))
  if " " in value [ …]
}
// An address or a name with no spaces must still wrap inside its cell.
#let words(value) = if value == "" { "–" } else {
  show regex("[!-~]{18,}"): found => found.text.matches(regex("[A-Za-z0-9]{1,14}[^A-Za-z0-9]?|.")).map(part => box(part.text)).join()
  value
}
#let who(name) = ("(command)": [the operator], "(portal)": [the portal]).at(name, default: words(name))
#let yes(value) = if value == none { "–" } else if value { "yes" } else { "no" }
#let note(body) = block(above: 9pt, text(size: 8pt, fill: quiet, body))

#let facts(..pairs) = grid(
  columns: (27mm, 1fr),
  row-gutter: 7.5pt,
  ..pairs.pos().filter(pair => pair != none).map(((name, value)) => (text(fill: quiet, name), value)).flatten(),
)

#let figures(..pairs) = block(breakable: false, grid(
  columns: (1fr,) * 4,
  gutter: 5pt,
  fill: wash,
  inset: (x: 9pt, y: 9pt),
  ..pairs.pos().map(((value, name)) => stack(
    spacing: 6pt,
    text(size: 17pt, weight: 600, fill: navy, value),
    text(size: 8pt, fill: quiet, name),
  )),
))

// Each column is a heading, a width, the row's field, and the function that prints it.
// One that is empty in every row is left out.
#let rows(excerpt, empty: none, ..columns) = if excerpt.count == 0 {
  if empty != none { block(text(fill: quiet, empty)) }
} else {
  let columns = columns.pos().filter(column => excerpt.rows.any(row => row.at(column.at(2)) != ""))
  set text(size: 7.8pt)
  set par(leading: 0.5em)
  set table.cell(breakable: false)
  // A short table stays on one page.
  block(breakable: excerpt.rows.len() > 8 or json.encode(excerpt.rows, pretty: false).len() > 3000, table(
    columns: columns.map(column => column.at(1)),
    align: columns.map(column => if column.at(3) in (num, duration) { right } else { left }),
    inset: (x, _) => (left: if x == 0 { 0pt } else { 5pt }, right: if x == columns.len() - 1 { 0pt } else { 5pt }, y: 4.2pt),
    stroke: (_, y) => (bottom: if y == 0 { 0.7pt + ink } else { 0.4pt + hairline }),
    table.header(..columns.map(column => text(weight: 600, column.at(0)))),
    ..excerpt.rows.map(row => columns.map(((_, _, field, print)) => [#print(row.at(field))])).flatten(),
  ))
  if excerpt.rows.len() < excerpt.count {
    note[#num(excerpt.rows.len()) of #num(excerpt.count) are shown. All are in report.xlsx, sheet “#excerpt.sheet”.]
  }
}

// Each bar is a name, a count and a colour.
#let bars(..bars) = {
  let total = calc.max(1, bars.pos().map(bar => bar.at(1)).sum(default: 0))
  set text(size: 8.3pt)
  block(breakable: false, grid(
    columns: (62mm, 1fr, 15mm, 12mm),
    align: (left + horizon, left + horizon, right + horizon, right + horizon),
    column-gutter: 5pt,
    row-gutter: 5.5pt,
    ..bars.pos().map(((name, count, colour)) => (
      [#words(name)],
      box(width: 100%, height: 7.5pt, fill: wash, if count > 0 {
        box(width: calc.max(0.004, count / total) * 100%, height: 100%, fill: colour)
      }),
      text(weight: 600, num(count)),
      text(fill: quiet, {
        let share = calc.round(100 * count / total)
        if count > 0 and share == 0 [< 1%] else if count < total and share == 100 [> 99%] else [#share%]
      }),
    )).flatten(),
  ))
}

#let over-time(points, height: 30mm) = {
  let most = calc.max(1, ..points.map(point => point.at(1)))
  let unit = calc.pow(10, calc.floor(calc.log(most)))
  let step = (1, 2, 5, 10).map(n => calc.max(1, int(n * unit / 10))).find(step => most / step <= 5)
  let step = if step == none { 2 * unit } else { step }
  let top-line = calc.ceil(most / step) * step
  let every = calc.ceil(points.len() / 9)
  set text(size: 7pt, fill: quiet)
  block(breakable: false, width: 100%, inset: (left: 11mm, top: 5pt, bottom: 13pt), box(width: 100%, height: height, {
    for level in range(0, top-line + 1, step: step) {
      let y = height * (1 - level / top-line)
      place(dy: y, line(length: 100%, stroke: 0.4pt + if level == 0 { quiet } else { hairline }))
      place(dx: -11mm, dy: y - 2.5pt, box(width: 9.5mm, align(right, num(level))))
    }
    let width = 100% / calc.max(points.len(), 7)
    for (at, (name, count)) in points.enumerate() {
      place(bottom, dx: width * (at + 0.14), rect(width: width * 0.72, height: height * count / top-line, fill: navy))
      if calc.rem(at, every) == 0 {
        place(dx: width * (at + 0.5) - 10mm, dy: height + 5pt, box(width: 20mm, align(center, name)))
      }
    }
  }))
}
