//! Flow-size distributions: rows of bytes and a cumulative share.

use crate::error::Result;
use crate::files::Text;
use crate::workload::SizeDistribution;

const REMEDY: &str =
    "write rows like `4000 22.9`: bytes, then the percentage (or fraction) of flows up to that size";

pub(crate) fn read(text: &Text) -> Result<SizeDistribution> {
    let (mut lines, mut points) = (Vec::new(), Vec::new());
    for line in text.lines() {
        let content = line.text.split('#').next().unwrap_or_default();
        let fields = content.split([' ', '\t', ',', ';']).map(|field| field.trim_matches(['"', '%']));
        let numbers: Vec<_> = fields.filter(|field| !field.is_empty()).map(str::parse::<f64>).collect();
        match numbers[..] {
            [] => {}
            [Ok(bytes), Ok(share)] => {
                lines.push(line);
                points.push((bytes, share));
            }
            // A title, or the names of the columns.
            [Err(_), ..] if points.is_empty() && !content.starts_with(|c: char| c.is_ascii_digit()) => {}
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
        for form in
            ["0 0\n1000\t0.5\n9000 1", "Sizes\r\nbytes,cdf\r\n0,0%\r\n1000,50%\r\n\r\n9000,100% # end"]
        {
            assert_eq!(read(&Text::new("a", form)).unwrap(), clean);
        }
        assert!(read(&Text::new("a", "0 0\n1000 22,9\n")).unwrap_err().to_string().starts_with("a:2:"));
    }
}
