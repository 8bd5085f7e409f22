//! Connector/J's URL parameter `sessionVariables`.

use super::error::ValueError;

/// The parameter of a normalized URL that holds the assignments. sqlx skips it.
pub(crate) const SESSION_VARIABLES_PARAM: &str = "sessionVariables";

const FORMAT_ERROR: &str = "has `sessionVariables` that are not like `name=1,other='text'`; each value must \
                            be a number, a word, or quoted text without quotes and backslashes";

/// Converts `a=1;b='x,y'` to the assignments of a `SET` statement, with only literals as values.
pub(super) fn normalize_assignments(text: &str) -> Result<Vec<String>, ValueError> {
    let mut is_quoted = false;
    let items = text.split(|c| {
        is_quoted ^= matches!(c, '\'' | '"');
        !is_quoted && matches!(c, ',' | ';')
    });
    let mut assignments = Vec::new();
    for item in items.filter(|item| !item.trim().is_empty()) {
        let (name, value) = item.split_once('=').ok_or(FORMAT_ERROR)?;
        let name = name.trim().trim_start_matches("@@").to_lowercase();
        let name = name.trim_start_matches("session.");
        if name == "time_zone" {
            return Err("sets a time zone; use the key `timezone` instead".into());
        }
        let value = normalize_value(value.trim()).ok_or(FORMAT_ERROR)?;
        let is_utf8 = || value.trim_matches('\'').to_lowercase().starts_with("utf8");
        match name {
            "sql_select_limit" => {
                return Err("sets `sql_select_limit`, which would hide rows; remove it".into());
            }
            // sqlx selects `utf8mb4`, of which `utf8` is a subset.
            "character_set_client" | "character_set_connection" | "character_set_results" => {
                if !is_utf8() {
                    return Err(format!("sets `{name}`, which must stay utf8mb4; remove it").into());
                }
            }
            _ if is_word(name) => assignments.push(format!("SESSION {name} = {value}")),
            _ => return Err(FORMAT_ERROR.into()),
        }
    }
    Ok(assignments)
}

fn is_word(text: &str) -> bool {
    !text.is_empty() && text.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
}

fn normalize_value(value: &str) -> Option<String> {
    if is_word(value) || value.parse::<f64>().is_ok_and(f64::is_finite) {
        return Some(value.into());
    }
    let unquote = |quote| value.strip_prefix(quote)?.strip_suffix(quote);
    let text = unquote('\'').or_else(|| unquote('"'))?;
    (!text.contains(['\'', '"', '\\'])).then(|| format!("'{text}'"))
}
