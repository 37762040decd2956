//! Turns a decimal number into a float, but only if no digit is lost.

/// Returns the float nearest to `number`, if printing that gives back the number's digits.
pub fn exact_float(number: &str) -> Option<f64> {
    let float = number.parse::<f64>().ok().filter(|float| float.is_finite())?;
    let digits = significant_digits(number);
    // Writers print either the shortest form or a fixed number of places.
    let places = digits.len().saturating_sub(1).min(u16::MAX.into());
    let is_exact = significant_digits(&format!("{float:e}")) == digits
        || significant_digits(&format!("{float:.places$e}")) == digits;
    is_exact.then_some(float)
}

fn significant_digits(number: &str) -> String {
    let mantissa = number.split(['e', 'E']).next().unwrap_or_default();
    mantissa.replace(['-', '.'], "").trim_matches('0').to_owned()
}
