//! The report as CSV.

use std::io::{self, Write};

use super::{Options, branches, by_cache_line, by_data};
use crate::{
    analysis::{Detail, Row, Slice},
    profile::Profile,
    text::csv_field,
};

/// The columns that follow `source`, `event` and `group`.
const COLUMNS: &str = "self,total,name,image,self_margin,total_margin";

fn values(row: &Row) -> String {
    let (name, image) = (csv_field(&row.label.name), csv_field(&row.label.image));
    let (own, total, margins) = (row.own, row.total, row.margins);
    format!(
        "{own},{total},{name},{image},{:.6},{:.6}",
        margins.own, margins.total
    )
}

fn rows(slice: &Slice, options: &Options) -> Vec<String> {
    let extended = |(row, more): (Row, String)| format!("{},{more}", values(&row));
    match options.detail {
        _ if options.branches => branches::csv_rows(slice, options),
        Detail::Data => Vec::from_iter(by_data::csv_rows(slice, options).into_iter().map(extended)),
        Detail::CacheLine => {
            let rows = by_cache_line::csv_rows(slice, options);
            rows.into_iter().map(extended).collect()
        }
        _ => options.rows_of(slice).iter().map(values).collect(),
    }
}

/// Writes the tables of all events and groups as one, under a line of column names.
pub fn write_csv(profile: &Profile, options: &Options, out: &mut dyn Write) -> io::Result<()> {
    let columns = match options.detail {
        _ if options.branches => branches::COLUMNS.to_owned(),
        Detail::Data => format!("{COLUMNS},{}", by_data::MORE_COLUMNS),
        Detail::CacheLine => format!("{COLUMNS},{}", by_cache_line::MORE_COLUMNS),
        _ => COLUMNS.to_owned(),
    };
    writeln!(out, "source,event,group,{columns}")?;
    let source = profile.source_name();
    for event in &profile.events {
        for slice in profile.slices(event, &options.groups) {
            let (event, group) = (csv_field(&event.name), csv_field(&slice.name));
            for row in rows(&slice, options) {
                writeln!(out, "{source},{event},{group},{row}")?;
            }
        }
    }
    Ok(())
}
