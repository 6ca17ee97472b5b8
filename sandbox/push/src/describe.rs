//! Writes down what a push does: to each ref, in each new commit, and on the whole.

use std::{
    collections::HashSet,
    fs::File,
    io::{BufWriter, Write},
};

use anyhow::{Result, ensure};

use crate::{
    Contents, FlagKind, LfsObject, Piece, RefUpdate, Request, Update,
    flags::{Flags, credentials_in},
    history::{History, Peeled},
    objects::{Id, Kind},
    sections::section,
    trees::{self, Change, Entry, FILE},
};

/// How many files the list names.
const MOST_LISTED: usize = 1000;
/// The room for the names of files and for messages, beside that for hunks.
const MOST_HEADER_BYTES: usize = 8 << 20;
const MOST_LFS_OBJECTS: usize = 10_000;
const FULL: &str = "the diff has reached network.max_push_diff_mb";

/// What is left to be written.
#[derive(Clone, Copy)]
struct Room {
    headers: usize,
    hunks: usize,
}

struct Describer<'a> {
    history: &'a mut History,
    out: BufWriter<File>,
    room: Room,
    contents: Contents,
    flags: Flags,
    lfs_oids: HashSet<String>,
}

/// `new` are the commits that the remote lacks, newest first. The diffs go to `out`.
pub fn describe(
    request: &Request,
    history: &mut History,
    new: &[Id],
    advertised: &HashSet<Id>,
    out: File,
) -> Result<Contents> {
    let room = Room { headers: MOST_HEADER_BYTES, hunks: request.most_diff_bytes };
    let (out, contents, flags) = (BufWriter::new(out), Contents::default(), Flags::default());
    let mut describer = Describer { history, out, room, contents, flags, lfs_oids: HashSet::new() };
    for &id in new {
        describer.commit(id)?;
    }
    let (new, mut spans) = (new.iter().copied().collect(), Vec::new());
    for update in &request.updates {
        let tip = Id::parse(&update.new).map(|id| describer.history.peel(id)).transpose()?;
        let span = match &tip {
            Some(tip) => describer.span(update, tip, &new, advertised)?,
            None => Span::default(),
        };
        describer.update(request, update, tip.as_ref(), &span)?;
        spans.push((&update.name, span));
    }
    let tips: Vec<Option<Id>> = spans.iter().map(|(_, span)| span.tip).collect();
    describer.room = room;
    describer.whole(spans)?;
    // These flags come last, so that many of them cannot crowd out those of files.
    let default_tip = default_tip(request);
    for (update, tip) in request.updates.iter().zip(tips) {
        if let Some(tip) = tip {
            describer.flag_unlisted(update, tip, default_tip, &new)?;
        }
    }
    describer.out.flush()?;
    Ok(Contents { flags: describer.flags.finish(), ..describer.contents })
}

/// The commit of the remote's default branch, if it has one.
fn default_tip(request: &Request) -> Option<Id> {
    let default = request.advertised.iter().find(|(name, _)| request.default_branch.as_ref() == Some(name));
    default.and_then(|(_, id)| Id::parse(id))
}

/// The stretch of history that an update adds to its ref.
#[derive(Default)]
struct Span {
    /// The commit that it ends in.
    tip: Option<Id>,
    /// The commit that its diff starts from. With none, that is the empty tree.
    base: Option<Id>,
    is_creation: bool,
    /// Its commits that are new to the remote, and the ones that those build on.
    reaches: HashSet<Id>,
}

impl Describer<'_> {
    fn commit(&mut self, id: Id) -> Result<()> {
        let commit = self.history.need(id)?;
        self.contents.commits.push(commit.line.clone());
        self.message(id)?;
        let mut parents = Vec::new();
        for &parent in &commit.parents {
            match self.history.commit(parent)? {
                Some(parent) => parents.push(Entry::tree(parent.tree)),
                None => self.flags.add(FlagKind::NotShown, "", Some(&commit.line.id), "the workspace lacks a parent"),
            }
        }
        let changes = trees::compare(&mut self.history.objects, &parents, Entry::tree(commit.tree))?;
        self.changes(&commit.line.id, &changes, "")
    }

    /// Writes a commit or a tag itself. Each line is indented, so that none can pass for part of a diff.
    fn message(&mut self, id: Id) -> Result<()> {
        let ((_, bytes), id) = (self.history.objects.need(id)?, id.to_string());
        self.flags.add_credentials(&credentials_in(&bytes), "", Some(&id));
        let text = String::from_utf8_lossy(&bytes).replace('\0', "\u{2400}");
        let text: String = text.split_terminator('\n').map(|line| format!("    {line}\n")).collect();
        self.write_header(&id, &text).map(drop)
    }

    /// Finds where an update's diff starts, and writes what it adds besides commits.
    fn span(&mut self, update: &Update, tip: &Peeled, new: &HashSet<Id>, advertised: &HashSet<Id>) -> Result<Span> {
        for tag in tip.tags.iter().filter(|tag| !advertised.contains(tag)) {
            if !self.contents.tags.contains(&tag.to_string()) {
                self.contents.tags.push(tag.to_string());
                self.message(*tag)?;
            }
        }
        if tip.kind != Kind::Commit {
            return self.bare_object(tip).map(|()| Span::default());
        }
        let (mut waiting, mut reaches, mut bases) = (vec![tip.target], HashSet::new(), Vec::new());
        while let Some(id) = waiting.pop() {
            match self.history.commit(id)?.filter(|_| reaches.insert(id)) {
                Some(commit) if new.contains(&id) => waiting.extend(&commit.parents),
                Some(commit) => bases.push((commit.time, id)),
                None => {}
            }
        }
        let old = self.old_commit(update)?;
        let base = old.or(bases.into_iter().max().map(|(_, id)| id));
        Ok(Span { tip: Some(tip.target), base, is_creation: Id::parse(&update.old).is_none(), reaches })
    }

    fn old_commit(&mut self, update: &Update) -> Result<Option<Id>> {
        let old = Id::parse(&update.old).map(|id| self.history.try_peel(id)).transpose()?.flatten();
        Ok(old.filter(|old| old.kind == Kind::Commit).map(|old| old.target))
    }

    /// Flags the commits that a ref takes from the remote's other refs, except from its default branch. They are not new,
    /// so they are not listed, but they may have reached a branch such as `agent/x` with no review.
    fn flag_unlisted(&mut self, update: &Update, tip: Id, default_tip: Option<Id>, new: &HashSet<Id>) -> Result<()> {
        let old = self.old_commit(update)?;
        let readable_default = match default_tip {
            Some(id) => self.history.commit(id)?.map(|_| id),
            None => None,
        };
        let bases: Vec<Id> = old.into_iter().chain(readable_default).collect();
        if bases.is_empty() {
            if default_tip.is_some() {
                let why = "the remote's default branch could not be fetched";
                let detail = format!("{} may gain commits from the remote's other refs; {why}", update.name);
                self.flags.add(FlagKind::NotShown, "", None, &detail);
            }
            return Ok(());
        }
        let gained = self.history.only_in(&[tip], &bases)?.commits;
        let commits = match gained.iter().filter(|id| !new.contains(*id)).count() {
            0 => return Ok(()),
            1 => "1 commit".to_owned(),
            count => format!("{count} commits"),
        };
        let shown = if old.is_some() { "in the diff but not listed" } else { "neither listed nor in the diff" };
        let detail = format!("{} gains {commits} from the remote's other refs, {shown}", update.name);
        self.flags.add(FlagKind::NotShown, "", None, &detail);
        Ok(())
    }

    /// Writes a tree or a blob that a ref names with no commit.
    fn bare_object(&mut self, tip: &Peeled) -> Result<()> {
        let id = tip.target.to_string();
        let changes = if tip.kind == Kind::Tree {
            trees::compare(&mut self.history.objects, &[], Entry::tree(tip.target))?
        } else {
            vec![Change {
                path: id.clone().into(),
                from: None,
                old: None,
                new: Some(Entry { mode: FILE, id: tip.target }),
            }]
        };
        self.flags.add(FlagKind::NotShown, "", Some(&id), "a ref names files that are in no commit");
        self.changes(&id, &changes, "")
    }

    fn update(&mut self, request: &Request, update: &Update, tip: Option<&Peeled>, span: &Span) -> Result<()> {
        let Update { name, old, new } = update.clone();
        let (created, deleted) = (Id::parse(&old).is_none(), tip.is_none());
        let is_moved = !created && !deleted && old != new;
        let dropped = match (self.old_commit(update)?, span.tip) {
            (Some(old), Some(_)) if span.reaches.contains(&old) => Some(0),
            (Some(old), Some(tip)) => {
                let lost = self.history.only_in(&[old], &[tip])?;
                Some(lost.commits.len() as u64)
            }
            _ => None,
        };
        let is_tag = name.starts_with("refs/tags/") || tip.is_some_and(|tip| !tip.tags.is_empty());
        let forced = is_moved && (is_tag || dropped != Some(0));
        let (default_branch, dropped) = (request.default_branch.as_ref() == Some(&name), dropped.filter(|_| forced));
        self.contents.updates.push(RefUpdate { name, old, new, forced, created, deleted, default_branch, dropped });
        Ok(())
    }

    /// Writes what each ref holds after the push that it did not before. A new ref within another's span adds nothing.
    fn whole(&mut self, mut spans: Vec<(&String, Span)>) -> Result<()> {
        spans.sort_by_key(|(_, span)| (span.is_creation, std::cmp::Reverse(span.reaches.len())));
        let mut shown: Vec<(&String, Span)> = Vec::new();
        for (name, span) in spans {
            let is_told = |(_, other): &(_, Span)| {
                (other.base, other.tip) == (span.base, span.tip)
                    || span.is_creation && span.tip.is_some_and(|tip| other.reaches.contains(&tip))
            };
            if span.tip.is_some() && span.tip != span.base && !shown.iter().any(is_told) {
                shown.push((name, span));
            }
        }
        for (name, span) in &shown {
            let mut sides = Vec::new();
            for &id in span.base.iter().chain(&span.tip) {
                sides.push(Entry::tree(self.history.need(id)?.tree));
            }
            if let Some((new, base)) = sides.split_last() {
                let changes = trees::compare(&mut self.history.objects, base, *new)?;
                self.changes("", &changes, &if shown.len() > 1 { format!("# in {name}\n") } else { String::new() })?;
            }
        }
        Ok(())
    }

    /// Writes and scans the changes of a new object or, with no `object`, of the whole push. Each file gets `note`.
    fn changes(&mut self, object: &str, changes: &[Change], note: &str) -> Result<()> {
        let commit = Some(object).filter(|id| !id.is_empty());
        for change in changes {
            let mut section = section(&mut self.history.objects, change, commit.is_some())?;
            section.header.push_str(note);
            if section.hunks.len() > self.room.hunks {
                section.leave_out(FULL);
            }
            if self.write_header(object, &section.header)? {
                self.room.hunks -= section.hunks.len();
                self.write(object, &section.hunks)?;
            } else {
                section.file.omitted = true;
            }
            let (file, is_deleted) = (section.file, change.new.is_none());
            self.flags.check_path(&file.path, commit, is_deleted);
            if let Some(from) = &file.from {
                self.flags.check_path(from, commit, true);
            }
            self.flags.add_credentials(&section.credentials, &file.path, commit);
            if file.omitted {
                self.flags.add(FlagKind::NotShown, &file.path, commit, "its change is not shown in full");
            }
            if let Some((oid, size)) =
                section.lfs.filter(|(oid, _)| commit.is_some() && self.lfs_oids.insert(oid.clone()))
            {
                ensure!(
                    self.lfs_oids.len() <= MOST_LFS_OBJECTS,
                    "it has more than {MOST_LFS_OBJECTS} LFS objects; push fewer"
                );
                self.contents.lfs_objects.push(LfsObject { path: file.path.clone(), oid, size });
            }
            if commit.is_none() {
                let summary = &mut self.contents.files;
                summary.total += 1;
                summary.omitted += u64::from(file.omitted);
                if summary.files.len() < MOST_LISTED {
                    summary.files.push(file);
                }
            }
        }
        Ok(())
    }

    /// Returns whether there was room for it.
    fn write_header(&mut self, object: &str, text: &str) -> Result<bool> {
        let Some(left) = self.room.headers.checked_sub(text.len()) else {
            self.flags.add(FlagKind::NotShown, "", None, "it has more files and messages than can be listed");
            return Ok(false);
        };
        self.room.headers = left;
        self.write(object, text).map(|()| true)
    }

    fn write(&mut self, object: &str, mut text: &str) -> Result<()> {
        self.out.write_all(text.as_bytes())?;
        while !text.is_empty() {
            let length = text.floor_char_boundary(Piece::LONGEST);
            match self.contents.pieces.last_mut() {
                Some(last) if last.object == object && last.length + length <= Piece::LONGEST => last.length += length,
                _ => self.contents.pieces.push(Piece { object: object.to_owned(), length }),
            }
            text = &text[length..];
        }
        Ok(())
    }
}
