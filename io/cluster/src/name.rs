//! Names that users write and that become part of a URL.

/// Whether the text can be an object's name, and so can stand in a URL's path as it is.
pub fn is_object_name(text: &str) -> bool {
    text.starts_with(|c: char| c.is_ascii_alphanumeric())
        && text.chars().all(|c| c.is_ascii_alphanumeric() || "-.".contains(c))
}
