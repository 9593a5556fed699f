//! Reads a list of devices from a CSV file, as spreadsheets save it.

use super::Entrant;
use crate::base::{AtPath, Error, Name, Result, text};
use std::collections::BTreeMap;
use std::path::Path;

const SIZE_LIMIT: u64 = 16 << 20;
const SEPARATORS: [u8; 4] = *b",;\t|";
/// A title and a few remarks may stand above the headings.
const HEADINGS_WITHIN: usize = 20;

#[derive(Clone, PartialEq)]
enum Column {
    Id,
    Fingerprint,
    Builder,
    Label(Name),
    Ignored,
    Untitled,
}

/// A row that is not empty, with its cells trimmed.
struct Row {
    line: u64,
    cells: Vec<String>,
}

fn rows(text: &str, separator: u8) -> impl Iterator<Item = Row> {
    let mut reader = csv::ReaderBuilder::new();
    let reader = reader.delimiter(separator).has_headers(false).flexible(true).from_reader(text.as_bytes());
    // Text that is in memory, with any number of cells to a row, cannot fail to be read.
    let rows = reader.into_records().flatten().map(|record| {
        // The reader puts a row's start before the blank lines that it has skipped.
        let (line, start) = record.position().map_or((0, 0), |it| (it.line(), it.byte() as usize));
        let skipped = text.bytes().skip(start).take_while(|byte| *byte == b'\n').count();
        Row { line: line + skipped as u64, cells: record.iter().map(plain).collect() }
    });
    rows.filter(|row| row.cells.iter().any(|cell| !cell.is_empty()))
}

/// Without what only keeps a spreadsheet from taking it for a number, as in `="0142"`, or is invisible.
fn plain(cell: &str) -> String {
    let cell = text::join(cell.replace(['\u{200b}', '\u{feff}'], "").split_whitespace(), " ");
    let unquoted = cell.trim_start_matches('=').strip_prefix('"').and_then(|rest| rest.strip_suffix('"'));
    unquoted.unwrap_or(&cell).trim().into()
}

fn key_of(heading: &str) -> String {
    heading.trim().to_lowercase().replace(' ', "_")
}

fn fixed_column(heading: &str) -> Option<Column> {
    match &*key_of(heading).replace(['_', '-'], "") {
        "id" | "device" | "deviceid" => Some(Column::Id),
        "fingerprint" => Some(Column::Fingerprint),
        "builder" => Some(Column::Builder),
        _ => None,
    }
}

fn has_headings(row: &Row) -> bool {
    let has = |column| row.cells.iter().any(|cell| fixed_column(cell).as_ref() == Some(column));
    has(&Column::Id) && has(&Column::Fingerprint)
}

fn columns(headings: &Row, ignored: &[String]) -> Result<Vec<Column>> {
    let mut columns = Vec::new();
    for heading in &headings.cells {
        let column = match fixed_column(heading) {
            _ if heading.is_empty() => Column::Untitled,
            _ if ignored.iter().any(|other| key_of(other) == key_of(heading)) => Column::Ignored,
            Some(column) => column,
            None => Column::Label(key_of(heading).parse().map_err(|_| {
                error!(
                    BadArguments,
                    "the heading {heading:?} cannot name a label; rename it, or use --ignore-column"
                )
            })?),
        };
        if !matches!(column, Column::Untitled | Column::Ignored) && columns.contains(&column) {
            fail!(
                BadArguments,
                "{heading:?} means the same as an earlier heading; rename one, or use --ignore-column"
            );
        }
        columns.push(column);
    }
    Ok(columns)
}

/// A spreadsheet takes a serial number for a quantity, and saves it as 1.42E+12, 1420000000000.00 or 1.420.000.000.000.
fn parse_id(cell: &str) -> Result<Name> {
    let is_number =
        cell.starts_with(|c: char| c.is_ascii_digit()) && cell.replace(',', ".").parse::<f64>().is_ok();
    let (_, fraction) = cell.split_once(['.', ',']).unwrap_or_default();
    let is_rewritten =
        fraction.contains(['e', 'E']) || (!fraction.is_empty() && fraction.bytes().all(|it| it == b'0'));
    // Fewer groups may be an IP address.
    let is_grouped = cell.split('.').count() > 4
        && cell.split('.').all(|group| group.len() <= 3 && group.parse::<u16>().is_ok());
    if cell.is_empty() {
        fail!(BadArguments, "this row has no id");
    } else if is_grouped || is_number && (is_rewritten || cell.contains('+')) {
        fail!(
            BadArguments,
            "the id {cell:?} was saved as a number; format its column as text, and enter it again"
        );
    }
    cell.parse().map_err(|error: Error| error.about("the id"))
}

fn parse_yes(cell: &str) -> Result<bool> {
    match &*cell.to_lowercase() {
        "yes" | "y" | "true" | "1" | "x" => Ok(true),
        "no" | "n" | "false" | "0" | "-" | "" => Ok(false),
        _ => fail!(BadArguments, "builder is {:?}, which is neither yes nor no", text::excerpt(cell)),
    }
}

fn entrant(columns: &[Column], row: &Row) -> Result<Entrant> {
    let cell = |wanted: Column| {
        let index = columns.iter().position(|column| *column == wanted)?;
        Some(row.cells.get(index).map_or("", String::as_str))
    };
    let mut labels = BTreeMap::new();
    for (index, value) in row.cells.iter().enumerate().filter(|(_, value)| !value.is_empty()) {
        match columns.get(index) {
            Some(Column::Label(key)) => drop(labels.insert(key.clone(), value.clone())),
            // Some programs number the rows in a first column.
            Some(Column::Untitled) if index == 0 => {}
            Some(Column::Untitled) | None => {
                fail!(BadArguments, "{:?} is in a column without a heading", text::excerpt(value))
            }
            Some(_) => {}
        }
    }
    let device = parse_id(cell(Column::Id).unwrap_or_default())?;
    let fingerprint = cell(Column::Fingerprint).unwrap_or_default().parse();
    let fingerprint = fingerprint.map_err(|error: Error| error.about(&device))?;
    Ok(Entrant { device, fingerprint, builder: cell(Column::Builder).map(parse_yes).transpose()?, labels })
}

fn parse(text: &str, ignored: &[String]) -> Result<Vec<Entrant>> {
    let find_headings = |separator| {
        let mut rows = rows(text, separator);
        rows.by_ref().take(HEADINGS_WITHIN).find(has_headings).map(|headings| (headings, rows))
    };
    let Some((headings, rows)) = SEPARATORS.into_iter().find_map(find_headings) else {
        fail!(BadArguments, "it has no row with the headings \"id\" and \"fingerprint\"");
    };
    let columns =
        columns(&headings, ignored).map_err(|error| error.about(format!("line {}", headings.line)))?;
    let mut entrants = BTreeMap::new();
    for row in rows.filter(|row| row.cells != headings.cells && !row.cells[0].starts_with('#')) {
        let entrant = entrant(&columns, &row).map_err(|error| error.about(format!("line {}", row.line)))?;
        let (line, first) = entrants.entry(entrant.device.clone()).or_insert((row.line, entrant.clone()));
        if *first != entrant {
            fail!(DuplicateId, "lines {line} and {} say different things of {}", row.line, entrant.device);
        }
    }
    if entrants.is_empty() {
        fail!(BadArguments, "it has no device below its headings");
    }
    Ok(entrants.into_values().map(|(_, entrant)| entrant).collect())
}

/// Any column but `id`, `fingerprint`, `builder` and those that are `ignored` is a label.
pub(crate) fn read(path: &Path, ignored: &[String]) -> Result<Vec<Entrant>> {
    let is_workbook =
        |ending: &std::ffi::OsStr| ["xlsx", "xls", "ods"].iter().any(|it| ending.eq_ignore_ascii_case(it));
    if path.extension().is_some_and(is_workbook) {
        fail!(BadArguments, "{} is a workbook; save its sheet as CSV (UTF-8)", path.display());
    }
    parse(&text::decode(text::read_exactly(path, SIZE_LIMIT)?.as_bytes()), ignored).at(path)
}

#[cfg(test)]
mod tests {
    use super::*;
    use serde_json::json;

    fn read(text: &str) -> Result<Vec<Entrant>> {
        parse(&text.replace("$A", &"a".repeat(32)).replace("$B", &"b".repeat(32)), &["my notes".into()])
    }

    #[test]
    fn every_way_to_save_a_sheet_gives_the_same_devices() {
        let expected = json!([
            {"device": "0142", "fingerprint": (["aaaaaaaa"; 4].join("-")), "builder": true, "labels": {"site": "Köln, Süd"}},
            {"device": "cam-2", "fingerprint": (["bbbbbbbb"; 4].join("-")), "builder": false, "labels": {}},
        ]);
        for sheet in [
            "id,fingerprint,builder,site\n0142,$A,yes,\"Köln, Süd\"\ncam-2,$B",
            "sep=;\nOur cameras;;;\n\nDevice ID;Fingerprint;Builder;Site;;\n=\"0142\";$A;TRUE;Köln, Süd;;\n;;;\ncam-2;$B;FALSE;;;\n",
            "SITE\t builder \tMy Notes\tid\tfingerprint\nKöln,\u{a0}Süd\tx\t\"two\nlines\"\t0142\t$A\n\t\t\tcam-2 \t$B\n",
            ",id,fingerprint,builder,site\n0,cam-2,$B,0,\n,id,fingerprint,builder,site\n1,0142,$A,1,\"Köln, Süd\"\n2,cam-2,$B,no,",
        ] {
            assert_eq!(json!(read(sheet).unwrap()), expected, "{sheet}");
        }
    }

    #[test]
    fn a_mistake_is_named_with_its_line() {
        for (sheet, cause) in [
            ("cam-1,$A", "no row with the headings"),
            ("id,fingerprint\n", "no device"),
            ("id,fingerprint\n\n\n1.42E+12,$A", "line 4: the id \"1.42E+12\" was saved as a number"),
            ("id;fingerprint\n1420,00;$A", "saved as a number"),
            ("id;fingerprint\n1.420.000.000.123;$A", "saved as a number"),
            ("id;fingerprint\n;$A", "line 2: this row has no id"),
            ("id,fingerprint\na,$A\nb,12", "line 3: b: a fingerprint is 32"),
            ("id,fingerprint\na,$A\na,$B", "lines 2 and 3"),
            ("id,fingerprint,builder\na,$A,maybe", "neither yes nor no"),
            ("id,fingerprint,site\na,$A,Köln, Süd", "line 2: \"Süd\" is in a column without a heading"),
            ("id,device,fingerprint\n1,a,$A", "line 1: \"device\" means the same"),
            ("id,fingerprint,Cost (€)\na,$A,1", "--ignore-column"),
        ] {
            let message = read(sheet).unwrap_err().message;
            assert!(message.contains(cause), "{sheet}: {message}");
        }
    }
}
