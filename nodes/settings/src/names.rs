//! Matching the names that people type.

/// A name that is not one of those allowed.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("unknown {what} `{given}`; {}", self.advice())]
pub struct UnknownName {
    what: String,
    given: String,
    valid: Vec<String>,
}

impl UnknownName {
    /// `given` is no `what`; `valid` are.
    pub fn new(what: &str, given: &str, valid: impl IntoIterator<Item: AsRef<str>>) -> Self {
        Self {
            what: what.to_owned(),
            given: given.to_owned(),
            valid: valid.into_iter().map(|it| it.as_ref().to_owned()).collect(),
        }
    }

    fn advice(&self) -> String {
        const LONGEST_LIST: usize = 16;
        let given: String = canonical(&self.given).chars().take(64).collect();
        let likeness = |name: &str| {
            let name = canonical(name);
            strsim::jaro_winkler(&given, &name)
                + strsim::normalized_damerau_levenshtein(&given, &name)
        };
        // Reversed, so that the first of equals wins.
        let candidates = self.valid.iter().rev();
        match candidates.max_by(|a, b| likeness(a).total_cmp(&likeness(b))) {
            None => "there are none here".to_owned(),
            Some(nearest) if self.valid.len() == 1 || self.valid.len() > LONGEST_LIST => {
                format!("did you mean `{nearest}`?")
            }
            Some(nearest) => format!("did you mean `{nearest}`? Valid: {}", self.valid.join(", ")),
        }
    }
}

/// `name` without what makes no difference: letter case, outer spaces, and `_` for `-`.
pub fn canonical(name: &str) -> String {
    name.trim().to_lowercase().replace('_', "-")
}

/// The choice that `given` names, however it is [spelled](canonical). `what` is for the error.
pub fn find_name<N: AsRef<str>, T>(
    what: &str,
    given: &str,
    choices: impl IntoIterator<Item = (N, T)>,
) -> Result<T, UnknownName> {
    let wanted = canonical(given);
    let mut valid = Vec::new();
    for (name, choice) in choices {
        if canonical(name.as_ref()) == wanted {
            return Ok(choice);
        }
        valid.push(name);
    }
    Err(UnknownName::new(what, given, valid))
}

/// The nearest of `names` that `given` is at most `slips` typing mistakes away from, in any letter
/// case. It is for a file that may also hold names of which the reader knows nothing.
pub fn misspelling_of<'a>(
    given: &str,
    names: impl IntoIterator<Item = &'a str>,
    slips: usize,
) -> Option<&'a str> {
    let given = given.to_lowercase();
    let length = given.chars().count();
    // The distance takes time and memory for each pair of letters, and a name may be a megabyte.
    let candidates = (names.into_iter()).filter(|it| it.chars().count().abs_diff(length) <= slips);
    let distances =
        candidates.map(|it| (strsim::damerau_levenshtein(&given, &it.to_lowercase()), it));
    let (distance, nearest) = distances.min_by_key(|(distance, _)| *distance)?;
    (distance <= slips).then_some(nearest)
}

#[cfg(test)]
mod tests {
    use super::*;

    const LEVELS: [(&str, u8); 2] = [("quorum_mem", 1), ("quorum_disk", 2)];

    #[test]
    fn case_and_dashes_make_no_difference() {
        assert_eq!(find_name("level", " QUORUM-Disk", LEVELS), Ok(2));
    }

    #[test]
    fn a_misspelling_is_of_the_nearest_name_within_reach() {
        let names = ["dataDir", "dataLogDir", "initLimit", "syncLimit"];
        assert_eq!(misspelling_of("DATALGDIR", names, 2), Some("dataLogDir"));
        assert_eq!(misspelling_of("snycLimt", names, 2), Some("syncLimit"));
        assert_eq!(misspelling_of("snycLimt", names, 1), None);
    }

    #[test]
    fn a_typo_gets_the_nearest_name() {
        let error = find_name("level", "qourum_dsk", LEVELS).unwrap_err();
        assert!(error.to_string().contains("did you mean `quorum_disk`?"));
    }
}
