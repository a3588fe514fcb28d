//! Numbers as replies spell them.

/// A plain number that is neither NaN nor infinite.
pub fn finite(text: &str) -> Option<f64> {
    text.parse().ok().filter(|number: &f64| number.is_finite())
}

/// A Kubernetes quantity such as `250m` or `1.5Gi`. It is a measurement here, so it is not rounded to thousandths as a
/// pod's resources are.
pub fn quantity(text: &str) -> Option<f64> {
    let text = text.trim();
    let digits = text.trim_end_matches(|c: char| c.is_ascii_alphabetic());
    let suffix = &text[digits.len()..];
    if suffix.is_empty() {
        return finite(digits);
    }
    if let Some(step) = ["n", "u", "m", "", "k", "M", "G", "T", "P", "E"].iter().position(|known| *known == suffix) {
        return finite(&format!("{digits}e{}", step as i32 * 3 - 9));
    }
    let step = ["Ki", "Mi", "Gi", "Ti", "Pi", "Ei"].iter().position(|known| *known == suffix)?;
    let number = finite(&format!("{digits}e0"))? * 1024_f64.powi(step as i32 + 1);
    number.is_finite().then_some(number)
}
