//! Draws the ratios as bars on a logarithmic scale. No I/O.

const LABELS: f64 = 440.0;
const DECADE: f64 = 100.0;
const ROW: f64 = 24.0;
const TOP: f64 = 56.0;

pub fn draw(ratios: &[(String, f64)]) -> String {
    let decades = ratios.iter().map(|(_, ratio)| ratio.log10().ceil()).fold(1.0, f64::max);
    let (width, bottom) = (LABELS + DECADE * decades + 70.0, TOP + ROW * ratios.len() as f64);
    let mut lines = vec![
        format!(
            r#"<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{}" font-family="sans-serif" font-size="13">"#,
            bottom + 10.0
        ),
        r#"<rect width="100%" height="100%" fill="white"/>"#.to_owned(),
        r#"<text x="12" y="22" font-size="15" font-weight="bold">Times faster or smaller than Nomad</text>"#.to_owned(),
    ];
    for decade in 0..=decades as u32 {
        let (x, times) = (LABELS + DECADE * f64::from(decade), 10u64.pow(decade));
        lines.push(format!(r##"<path d="M{x} {TOP}V{bottom}" stroke="#ccc"/>"##));
        lines.push(format!(r##"<text x="{x}" y="{}" text-anchor="middle" fill="#555">{times}×</text>"##, TOP - 8.0));
    }
    for (row, (label, ratio)) in ratios.iter().enumerate() {
        let (y, length) = (TOP + ROW * row as f64, DECADE * ratio.log10().max(0.0));
        let (label, baseline) = (label.replace('&', "&amp;").replace('<', "&lt;"), y + 16.0);
        let digits = usize::from(*ratio < 10.0);
        lines.push(format!(r#"<text x="{}" y="{baseline}" text-anchor="end">{label}</text>"#, LABELS - 8.0));
        lines.push(format!(r##"<rect x="{LABELS}" y="{}" width="{length:.0}" height="16" fill="#2a6f97"/>"##, y + 4.0));
        lines.push(format!(r#"<text x="{:.0}" y="{baseline}">{ratio:.digits$}×</text>"#, LABELS + length + 6.0));
    }
    lines.join("\n") + "\n</svg>\n"
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_bar_is_as_long_as_the_logarithm_and_a_loss_has_none() {
        let svg = super::draw(&[("a<b".into(), 100.0), ("slower".into(), 0.5)]);
        for part in [r#"width="200" height="16""#, r#"width="0" height="16""#, ">a&lt;b<", ">0.5×<"] {
            assert!(svg.contains(part), "{part} in {svg}");
        }
    }
}
