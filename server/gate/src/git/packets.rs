//! The packets that git's requests and answers are made of. Each starts with its length, in four hex digits.

use std::collections::HashSet;

use tollgate_model::outgoing::Update;

pub const FLUSH: &[u8] = b"0000";
/// The most that the commands of a push may take.
pub const LONGEST_COMMANDS: u64 = 2 << 20;
const MOST_OPTIONS: usize = 64;
/// What the smaller of git's two side bands carries in a packet.
const BAND_BYTES: usize = 995;
const LONGEST_REASON: usize = 800;

pub fn packet(payload: impl AsRef<[u8]>) -> Vec<u8> {
    [format!("{:04x}", payload.as_ref().len() + 4).as_bytes(), payload.as_ref()].concat()
}

struct Packets<'a>(&'a [u8]);

impl<'a> Packets<'a> {
    /// The next packet without its line break. The inner `None` is a flush, and the outer one anything malformed.
    fn next(&mut self) -> Option<Option<&'a [u8]>> {
        let digits = self.0.get(..4).filter(|digits| digits.iter().all(u8::is_ascii_hexdigit))?;
        let length = usize::from_str_radix(str::from_utf8(digits).ok()?, 16).ok()?;
        let payload = if length == 0 { None } else { Some(self.0.get(4..length)?) };
        self.0 = &self.0[length.max(4)..];
        Some(payload.map(|payload| payload.strip_suffix(b"\n").unwrap_or(payload)))
    }

    /// The packets up to the next flush.
    fn section(&mut self) -> Option<Vec<&'a [u8]>> {
        let mut lines = Vec::new();
        while let Some(line) = self.next()? {
            lines.push(line);
        }
        Some(lines)
    }
}

fn is_id(text: &str) -> bool {
    matches!(text.len(), 40 | 64) && text.bytes().all(|byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f'))
}

pub fn is_no_object(id: &str) -> bool {
    id.bytes().all(|byte| byte == b'0')
}

/// What a push says before its pack.
#[derive(Default)]
pub struct Commands {
    pub updates: Vec<Update>,
    pub options: Vec<String>,
    capabilities: Vec<String>,
    /// Where the pack starts.
    pub length: u64,
}

impl Commands {
    pub fn parse(start: &[u8]) -> Result<Self, String> {
        let malformed = || format!("its commands are malformed, or longer than {} MiB", LONGEST_COMMANDS >> 20);
        let (mut packets, mut commands, mut names) = (Packets(start), Self::default(), HashSet::new());
        for line in packets.section().ok_or_else(malformed)? {
            let line = str::from_utf8(line).map_err(|_| "the name of a ref is not UTF-8")?;
            let (command, capabilities) = line.split_once('\0').unwrap_or((line, ""));
            commands.capabilities.extend(capabilities.split_whitespace().map(str::to_owned));
            match command.split(' ').collect::<Vec<_>>()[..] {
                ["shallow", id] if is_id(id) => {}
                ["push-cert"] => return Err("a signed push cannot be reviewed; push without --signed".into()),
                [old, new, name] if is_id(old) && is_id(new) && old.len() == new.len() => {
                    let is_odd = |c: char| c.is_control() || "*?[\\~^:".contains(c);
                    let is_ref = name.starts_with("refs/") && !name.contains(is_odd) && !name.contains("..");
                    if !is_ref || name.contains("//") || !names.insert(name) {
                        return Err(format!("{name:?} is not the full name of a ref, or comes twice"));
                    }
                    commands.updates.push(Update { name: name.into(), old: old.into(), new: new.into() });
                }
                _ => return Err(malformed()),
            }
        }
        if commands.has("push-options") {
            let options = packets.section().filter(|options| options.len() <= MOST_OPTIONS).ok_or_else(malformed)?;
            commands.options = options.into_iter().map(|option| String::from_utf8_lossy(option).into_owned()).collect();
        }
        Ok(Self { length: (start.len() - packets.0.len()) as u64, ..commands })
    }

    fn has(&self, capability: &str) -> bool {
        self.capabilities.iter().any(|known| known == capability)
    }

    /// The answer that makes git print `remote rejected` and the reason for each ref, if the client reads one.
    pub fn rejection(&self, reason: &str) -> Option<Vec<u8>> {
        if !self.has("report-status") && !self.has("report-status-v2") {
            return None;
        }
        let reason = reason[..reason.floor_char_boundary(LONGEST_REASON)].replace(char::is_control, " ");
        let refusals = self.updates.iter().map(|update| packet(format!("ng {} Tollgate: {reason}\n", update.name)));
        let report = [packet("unpack ok\n"), refusals.collect::<Vec<_>>().concat(), FLUSH.into()].concat();
        if !self.has("side-band-64k") && !self.has("side-band") {
            return Some(report);
        }
        let banded = report.chunks(BAND_BYTES).flat_map(|piece| packet([&[1], piece].concat()));
        Some(banded.chain(FLUSH.iter().copied()).collect())
    }
}

/// The packets of an advertisement that come after its title.
fn after_title(answer: &[u8]) -> Option<Packets<'_>> {
    let mut packets = Packets(answer);
    packets.section()?.first()?.starts_with(b"# service=").then_some(packets)
}

/// The name and the id of each ref in a whole advertisement. What the remote only borrows from other repositories is
/// left out.
pub fn advertised_refs(answer: &[u8]) -> Option<Vec<(String, String)>> {
    let read = |line: &[u8]| {
        let line = String::from_utf8_lossy(line);
        let (id, name) = line.split('\0').next()?.split_once(' ')?;
        (is_id(id) && name.starts_with("refs/")).then(|| (name.to_owned(), id.to_owned()))
    };
    Some(after_title(answer)?.section()?.into_iter().filter_map(read).collect())
}

/// The capabilities in the start of an advertisement, once enough of it has come.
pub fn advertised_capabilities(start: &[u8]) -> Option<Vec<String>> {
    let first = String::from_utf8_lossy(after_title(start)?.next()?.unwrap_or_default()).into_owned();
    Some(first.split_once('\0').unwrap_or_default().1.split_whitespace().map(str::to_owned).collect())
}

/// Whether a body starts as that of a fetch does, and so is nothing that another service would act on.
pub fn starts_as_fetch(start: &[u8]) -> bool {
    let Some((length, rest)) = start.split_at_checked(4) else { return false };
    let words = ["want ", "command=", "agent=", "object-format="];
    start == FLUSH
        || length.iter().all(u8::is_ascii_hexdigit) && words.iter().any(|word| rest.starts_with(word.as_bytes()))
}

/// A fetch of the commits and trees that `wants` reach and `haves` do not.
pub fn history_request(wants: &[String], haves: &[String], capabilities: &[String]) -> Vec<u8> {
    let is_used =
        |name: &&String| matches!(name.as_str(), "filter" | "ofs-delta") || name.starts_with("object-format=");
    let mut used: String = capabilities.iter().filter(is_used).map(|name| format!(" {name}")).collect();
    let filter = used.contains("filter").then(|| packet("filter blob:none\n"));
    let wants = wants.iter().map(|id| packet(format!("want {id}{}\n", std::mem::take(&mut used))));
    let haves = haves.iter().map(|id| packet(format!("have {id}\n")));
    wants.chain(filter).chain([FLUSH.to_vec()]).chain(haves).chain([packet("done\n")]).flatten().collect()
}
