//! Changes only what differs in a TOML file, so that its comments and its order stay.

use crate::base::Result;
use serde::Serialize;
use toml_edit::{ArrayOfTables, DocumentMut, Item, Table};

/// Short tables that read better on one line.
const INLINE: [&str; 3] = ["select", "given", "labels"];

pub fn keeping_comments(written: &str, contents: &impl Serialize) -> Result<String> {
    let unwritable = |cause: &dyn std::fmt::Display| error!(BadDocument, "{cause}");
    let mut document: DocumentMut = written.parse().map_err(|cause| unwritable(&cause))?;
    let before: toml::Table = toml::from_str(written).map_err(|cause| unwritable(&cause))?;
    let after = toml::Table::try_from(contents).map_err(|cause| unwritable(&cause))?;
    update(document.as_table_mut(), &before, &after);
    Ok(document.to_string())
}

fn update(table: &mut Table, before: &toml::Table, after: &toml::Table) {
    table.retain(|key, _| after.contains_key(key));
    for (key, new) in after.iter().filter(|(key, new)| before.get(*key) != Some(new)) {
        match (table.get_mut(key), before.get(key), new) {
            (Some(Item::Table(inner)), Some(toml::Value::Table(old)), toml::Value::Table(new)) => {
                update(inner, old, new);
                inner.set_dotted(inner.is_dotted() && !new.is_empty());
                inner.set_implicit(inner.is_implicit() && !new.is_empty());
            }
            (Some(Item::ArrayOfTables(tables)), Some(toml::Value::Array(old)), toml::Value::Array(new))
                if !new.is_empty() =>
            {
                let kept = |entry| Some(tables.get(old.iter().position(|other| other == entry)?)?.clone());
                let mut entries: Vec<_> = new
                    .iter()
                    .filter_map(|entry| kept(entry).or_else(|| entry.as_table().map(new_table)))
                    .collect();
                entries.iter_mut().for_each(forget_positions);
                *tables = entries.into_iter().collect();
            }
            (Some(Item::Value(value)), ..) => {
                let decor = value.decor().clone();
                *value = new_value(new);
                *value.decor_mut() = decor;
            }
            _ => drop(table.insert(key, new_item(key, new))),
        }
    }
}

/// A table that keeps its old place in the file would end up under another entry of its array.
fn forget_positions(table: &mut Table) {
    table.set_position(None);
    for (_, item) in table.iter_mut() {
        item.as_table_mut().into_iter().for_each(forget_positions);
        item.as_array_of_tables_mut()
            .into_iter()
            .flat_map(ArrayOfTables::iter_mut)
            .for_each(forget_positions);
    }
}

fn new_value(value: &toml::Value) -> toml_edit::Value {
    value.to_string().parse().unwrap_or_else(|_| value.to_string().into())
}

fn new_table(values: &toml::Table) -> Table {
    let mut table: Table = values.iter().map(|(key, value)| (key, new_item(key, value))).collect();
    table.set_implicit(!values.is_empty());
    table
}

fn new_item(key: &str, value: &toml::Value) -> Item {
    match value {
        toml::Value::Table(values) if !INLINE.contains(&key) => new_table(values).into(),
        toml::Value::Array(entries) if entries.first().is_some_and(toml::Value::is_table) => {
            entries.iter().filter_map(toml::Value::as_table).map(new_table).collect::<ArrayOfTables>().into()
        }
        _ => new_value(value).into(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn random_table(random: &mut fastrand::Rng, depth: u8) -> toml::Table {
        let value = |key: &str, random: &mut fastrand::Rng| match key {
            "number" => random.i64(0..2).into(),
            "a.b \"c\"" => toml::Value::from(vec!["x\ny"; random.usize(0..2)]),
            "rules" => {
                (0..random.usize(0..3)).map(|_| random_table(random, depth - 1)).collect::<Vec<_>>().into()
            }
            _ => random_table(random, depth - 1).into(),
        };
        let keys = &["number", "a.b \"c\"", "rules", "select", "target"][..if depth == 0 { 2 } else { 5 }];
        let chosen: Vec<_> = keys.iter().filter(|_| random.bool()).collect();
        chosen.into_iter().map(|key| (key.to_string(), value(key, random))).collect()
    }

    #[test]
    fn what_is_written_reads_back_after_any_series_of_changes() {
        for seed in 0..300 {
            let (mut random, mut text) =
                (fastrand::Rng::with_seed(seed), "target.number = 1\ntarget.target.number = 1".to_owned());
            for _ in 0..6 {
                let contents = random_table(&mut random, 2);
                text = keeping_comments(&text, &contents).unwrap();
                assert_eq!(toml::from_str(&text), Ok(contents), "seed {seed}:\n{text}");
            }
        }
    }

    #[test]
    fn comments_stay_with_what_they_describe() {
        let written = "# top\n[a]\nx = 1 # why\n\n# first\n[[rules]]\nn = 1\n\n# second\n[[rules]]\nn = 2\n";
        let changed: toml::Table = toml::from_str("a.x = 2\nrules = [{ n = 2 }]").unwrap();
        assert_eq!(
            keeping_comments(written, &changed).unwrap(),
            "# top\n[a]\nx = 2 # why\n\n# second\n[[rules]]\nn = 2\n"
        );
    }
}
