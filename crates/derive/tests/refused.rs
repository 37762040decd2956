//! What the derive refuses, and what it says then.

#[test]
fn an_unknown_owned_field_or_a_misplaced_attribute_is_an_error_that_says_what_to_do() {
    trybuild::TestCases::new().compile_fail("tests/refused/*.rs");
}
