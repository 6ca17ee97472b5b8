//! A place in the list of a session's calls.
//!
//! Calls are listed in the order of posting, but get their numbers when they are first stored, which can be in another
//! order. A call may therefore turn up behind a place that a reader has passed. So a reader goes in rounds: each has the
//! calls that were stored since the round before began, in the order of posting. That gives every call once.

use std::{fmt, str::FromStr};

use tollgate_model::{Call, Error, Result, Time};

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct CallCursor {
    /// The round has the calls with a number above the first of these, and up to the second.
    pub(crate) round: (i64, i64),
    /// The time of posting and the number of the last call that was read in it.
    pub(crate) last: (Time, i64),
}

impl CallCursor {
    /// The start of the round after this one, which has the calls up to the number `newest`.
    pub(crate) fn next_round(self, newest: i64) -> Self {
        Self { round: (self.round.1, newest), ..Self::default() }
    }

    /// The place after a call of this round.
    pub(crate) fn after(self, call: &Call) -> Self {
        Self { last: (call.created_at, call.number), ..self }
    }
}

impl fmt::Display for CallCursor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}-{}-{}-{}", self.round.0, self.round.1, self.last.0.timestamp_micros(), self.last.1)
    }
}

impl FromStr for CallCursor {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let parse = || match text.split('-').map(|part| part.parse().ok()).collect::<Option<Vec<i64>>>()?[..] {
            // The first release gave the number of the last call.
            [number] => Some(Self { round: (number, number), ..Self::default() }),
            [above, through, posted, number] => {
                Some(Self { round: (above, through), last: (Time::from_timestamp_micros(posted)?, number) })
            }
            _ => None,
        };
        parse().ok_or_else(|| Error::Invalid(format!("{text} is no place in a list of calls")))
    }
}
