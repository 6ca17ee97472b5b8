//! The colours and the weight in which a terminal draws a character.

use vte::Params;

/// Colours are the eight basic ones, by their numbers: black, red, green, yellow, blue, magenta, cyan and white.
/// Any other counts as the one nearest in hue. Nothing here can conceal text.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Style {
    pub ink: Option<u8>,
    pub ground: Option<u8>,
    pub is_bold: bool,
    pub is_underlined: bool,
}

/// A basic colour's three bits say whether it has red, green and blue.
fn nearest(channels: [u16; 3]) -> u8 {
    let brightest = u32::from(channels.into_iter().max().unwrap_or_default());
    let is_lit = |bit: &u8| brightest > 100 && u32::from(channels[usize::from(*bit)]) * 3 > brightest * 2;
    (0..3).filter(is_lit).map(|bit| 1 << bit).sum()
}

/// Reads what follows 38 or 48: 2 and three channels, or 5 and a place in the palette of 256.
fn extended(numbers: &mut impl Iterator<Item = u16>) -> Option<u8> {
    if numbers.next()? == 2 {
        return Some(nearest([numbers.next()?, numbers.next()?, numbers.next()?]));
    }
    Some(match numbers.next()? {
        basic @ 0..16 => (basic % 8) as u8,
        cube @ 16..232 => nearest([36, 6, 1].map(|step| (cube - 16) / step % 6 * 51)),
        grey => nearest([(grey.min(255) - 232) * 10 + 8; 3]),
    })
}

impl Style {
    /// Applies a "select graphic rendition" sequence.
    pub(super) fn select(&mut self, parameters: &Params) {
        let mut parameters = parameters.iter();
        while let Some([code, parts @ ..]) = parameters.next() {
            // A colour's numbers follow after semicolons, or after colons and then perhaps a colour space.
            let mut colour = || match *parts {
                [] => extended(&mut parameters.by_ref().filter_map(|parameter| parameter.first().copied())),
                [2, .., red, green, blue] => Some(nearest([red, green, blue])),
                _ => extended(&mut parts.iter().copied()),
            };
            match code {
                0 => *self = Self::default(),
                1 | 22 => self.is_bold = *code == 1,
                4 | 24 => self.is_underlined = *code == 4 && parts != [0],
                30..=37 | 90..=97 => self.ink = Some((code % 10) as u8),
                40..=47 | 100..=107 => self.ground = Some((code % 10) as u8),
                38 => self.ink = colour(),
                48 => self.ground = colour(),
                39 => self.ink = None,
                49 => self.ground = None,
                58 => _ = colour(),
                _ => {}
            }
        }
    }
}
