//! What `CONFIG GET` tells: how this server behaves, in the terms of Redis's settings.

use bytes::Bytes;

use crate::resp::Reply;

const SETTINGS: &[(&str, &str)] = &[
    ("appendonly", "yes"),
    ("databases", "1"),
    ("maxmemory", "0"),
    ("maxmemory-policy", "noeviction"),
    ("save", ""),
    ("timeout", "0"),
];

/// The settings whose names match one of `patterns`.
pub(crate) fn matching(patterns: &[Bytes]) -> Result<Reply, Reply> {
    if patterns.iter().flatten().any(|byte| b"[\\".contains(byte)) {
        return Err(Reply::invalid("only * and ? are special in a pattern"));
    }
    let is_wanted = |name: &str| patterns.iter().any(|it| matches(it, name.as_bytes()));
    let found = SETTINGS.iter().filter(|(name, _)| is_wanted(name));
    let found = found.map(|&(name, value)| (name, Reply::text(value)));
    Ok(Reply::Map(found.collect()))
}

fn matches(pattern: &[u8], name: &[u8]) -> bool {
    // Bit n is set if the pattern so far matches the first n bytes of the name.
    let mut ends = 1_u64;
    for symbol in pattern {
        let fits = |&at: &usize| *symbol == b'?' || name[at].eq_ignore_ascii_case(symbol);
        ends = match symbol {
            _ if ends == 0 => return false,
            b'*' => u64::MAX << ends.trailing_zeros(),
            _ => (0..name.len())
                .filter(fits)
                .map(|at| (ends & (1 << at)) << 1)
                .sum(),
        };
    }
    ends & (1 << name.len()) != 0
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pattern_matches_whole_names() {
        for pattern in ["*", "SAVE", "s?v*", "*a*e", "save**"] {
            assert!(matches(pattern.as_bytes(), b"save"), "{pattern}");
        }
        for pattern in ["", "sav", "save?", "*a", "?save", "x*"] {
            assert!(!matches(pattern.as_bytes(), b"save"), "{pattern}");
        }
    }
}
