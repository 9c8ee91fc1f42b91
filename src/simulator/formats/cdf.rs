//! Flow-size distributions: rows of bytes and a cumulative share.

use crate::shared::error::Result;
use crate::shared::files::{Text, is_grouped_by, uncommented};
use crate::simulator::workload::SizeDistribution;

const REMEDY: &str = "write rows like `4000 22.9`: bytes, then the percentage (or fraction) of flows up to that size";

fn fields(line: &str) -> impl Iterator<Item = &str> {
    let content = uncommented(line);
    let fields = content
        .split(|c: char| c.is_whitespace() || c == ',' || c == ';')
        .map(|field| field.trim_matches(['"', '%']));
    fields.filter(|field| !field.is_empty())
}

/// Whether a line looks like data. That includes a damaged row, which must not be skipped as a title.
fn is_row(line: &str) -> bool {
    let has_digit = |field: &str| field.contains(|c: char| c.is_ascii_digit());
    fields(line)
        .next()
        .is_some_and(|first| first.parse::<f64>().is_ok() || fields(line).all(has_digit))
}

pub(crate) fn read(text: &Text) -> Result<SizeDistribution> {
    let (mut lines, mut points) = (Vec::new(), Vec::new());
    for line in text.lines_after_title(is_row) {
        if fields(line.text)
            .next()
            .is_some_and(|bytes| is_grouped_by('.', bytes))
        {
            return Err(line.error(
                "the point in this size could mark decimals or thousands",
                REMEDY,
            ));
        }
        match fields(line.text).map(str::parse::<f64>).collect::<Vec<_>>()[..] {
            [] => {}
            [Ok(bytes), Ok(share)] => {
                lines.push(line);
                points.push((bytes, share));
            }
            _ => return Err(line.error("expected two numbers, with a point for decimals", REMEDY)),
        }
    }
    SizeDistribution::new(points).map_err(|(index, fault)| match lines.get(index) {
        Some(line) => line.error(fault, REMEDY),
        None => text.error("the file has no rows", REMEDY),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn percentages_fractions_and_spreadsheet_forms_agree() {
        let clean = read(&Text::new("a", "0 0\n1000 50\n9000 100\n")).unwrap();
        for form in [
            "0 0\n1000\t0.5\n9000 1",
            "400G cluster\r\nbytes,cdf\r\n0,0%\r\n1000,50%\r\n\r\n9000,100% # end",
        ] {
            assert_eq!(read(&Text::new("a", form)).unwrap(), clean);
        }
        for damaged in ["1000 22,9", "<=1000 22.9", "l000 22.9", "1.000 22.9"] {
            let error = read(&Text::new("a", format!("Sizes\n{damaged}\n9000 100"))).unwrap_err();
            assert!(error.to_string().starts_with("a:2:"), "{error}");
        }
    }
}
