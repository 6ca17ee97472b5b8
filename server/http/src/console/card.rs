//! An approval's card: what is asked, the answers that this viewer may give, and what surrounds it.

use askama::Template;
use tollgate_core::{
    approvals::{decide::Choices, terms::Terms},
    auth::digest,
};
use tollgate_model::{
    Approval, ApprovalStatus, CommandAction, Permission, Question, Result, SessionSettings,
    effect::{Preview, Report},
    to_json,
};
use tollgate_policy::{PartStatus, PartVerdict};
use tollgate_store::{Page, timeline::CallLine};

use super::{
    decide, diff, headline,
    page::{Fields, Viewer, teams_to_tell_apart},
    push, text,
    variables::Variables,
};
use crate::api::App;

const RECENT_CALLS: usize = 5;

#[derive(Template)]
#[template(path = "inbox/card.html")]
pub struct Card<'a> {
    approval: &'a Approval,
    viewer: &'a Viewer,
    query: &'a Fields,
    choices: Choices<'a>,
    terms: Terms<'a>,
    details: Details<'a>,
    /// The session's settings, or `None` once it is deleted.
    settings: Option<SessionSettings>,
    context: Context,
    /// Whether the viewer has several teams, and so must be told which this is.
    names_team: bool,
    variables: Variables<'a>,
    /// The diff of a push, if its question has only the start.
    whole_diff: Option<String>,
    refused: Refused,
}

/// An answer that was sent without a script and had a mistake, so that the card shows it again.
#[derive(Default)]
pub struct Refused {
    pub form: Fields,
    pub why: Option<String>,
}

/// What a card shows or offers only for some kinds of question.
#[derive(Default)]
struct Details<'a> {
    /// The agent's own reason.
    justification: Option<&'a str>,
    /// The simple commands of a script.
    parts: &'a [PartVerdict],
    can_preview: bool,
}

impl<'a> Details<'a> {
    fn of(question: &'a Question) -> Self {
        let justified = |why: &'a Option<String>| Self { justification: why.as_deref(), ..Self::default() };
        match question {
            Question::Command(asked) => Self {
                parts: &asked.parts,
                can_preview: asked.not_rehearsed.is_none() && !matches!(asked.preview, Some(Preview::Shown(_))),
                ..justified(&asked.action.justification)
            },
            Question::Escalation(asked) => justified(&asked.action.justification),
            Question::Effect(asked) => justified(&asked.action.justification),
            Question::Permissions(asked) => justified(&asked.justification),
            Question::Patch(_) | Question::Tool(_) | Question::Network(_) | Question::Input(_) => Self::default(),
            Question::Push(_) | Question::Request(_) => Self::default(),
        }
    }
}

impl<'a> Card<'a> {
    pub async fn new(app: &App, viewer: &'a Viewer, approval: &'a Approval, query: &'a Fields) -> Result<Self> {
        let context = Context::new(app, viewer, approval).await?;
        let settings = app.store.sessions_among(&[approval.session_id]).await?.pop().map(|session| session.settings);
        let (terms, details) = (Terms::of(&approval.question), Details::of(&approval.question));
        let choices = Choices::of(&viewer.principal, approval);
        let names_team = !teams_to_tell_apart(app, &viewer.principal, Permission::SeeAll).is_empty();
        let variables = Variables::of(app, approval).await?;
        let is_cut = matches!(&approval.question, Question::Push(push) if !push.diff_complete && !push.unseen);
        let whole_diff = if is_cut { Some(app.store.approval_diff(approval, None).await?) } else { None };
        Ok(Self {
            variables,
            whole_diff,
            approval,
            viewer,
            query,
            choices,
            terms,
            details,
            settings,
            context,
            names_team,
            refused: Refused::default(),
        })
    }

    pub fn after(self, refused: Refused) -> Self {
        Self { refused, ..self }
    }

    /// A hash that changes whenever the card does, so that the page leaves an unchanged one alone.
    fn version(&self) -> String {
        hex::encode(&digest(&to_json(self.approval))[..8])
    }

    fn diff<'t>(&'t self, diff: &'t str) -> diff::Diff<'t> {
        diff::show(self.whole_diff.as_deref().unwrap_or(diff), format!("/approvals/{}/diff", self.approval.id))
    }

    /// The files that a report has no room for. Those of a rehearsal can be read until it is answered.
    fn left_out(&self, report: &Report) -> diff::LeftOut {
        let Approval { id, session_id, question, decided_at, .. } = self.approval;
        let is_kept = matches!(question, Question::Effect(_)) && decided_at.is_none();
        let source = is_kept.then(|| format!("/sessions/{session_id}/diff?approval={id}"));
        diff::LeftOut::new(&report.changes.files, report.changes.omitted, source)
    }

    /// Whether the command has several parts, so that marking those that ask is of help.
    fn is_compound(&self) -> bool {
        self.details.parts.len() > 1
    }

    /// The whole command line in segments, each with whether it is part of what needs the approval.
    fn segments<'t>(&self, action: &'t CommandAction) -> Vec<(&'t str, bool)> {
        let line = action.command_line.as_str();
        let uncovered =
            self.details.parts.iter().filter(|part| self.is_compound() && part.status != PartStatus::Covered);
        let mut spans: Vec<_> = uncovered.map(|part| (part.span.start, part.span.end)).collect();
        spans.sort_unstable();
        let (mut segments, mut done) = (Vec::new(), 0);
        for (start, end) in spans {
            // A substitution's span lies within its command's.
            let start = start.max(done);
            if let (Some(before), Some(marked), true) = (line.get(done..start), line.get(start..end), start < end) {
                segments.extend([(before, false), (marked, true)]);
                done = end;
            }
        }
        segments.push((&line[done..], false));
        segments
    }

    /// The shell and options that a script is handed to, which the command line leaves out.
    fn shell(action: &CommandAction) -> Option<String> {
        let (script, shell) = action.command.split_last()?;
        (*script == action.command_line && !shell.is_empty()).then(|| text::words(shell))
    }
}

/// What stands below a card. It may change while the card is read, since nothing to press stands below it.
#[derive(Template)]
#[template(path = "inbox/context.html")]
pub struct Context {
    like: Vec<Approval>,
    recent: Vec<CallLine>,
}

impl Context {
    pub async fn new(app: &App, viewer: &Viewer, approval: &Approval) -> Result<Self> {
        let page = Page { after: None, limit: RECENT_CALLS as i64 + 1 };
        let mut recent = app.store.call_lines(approval.session_id, page).await?;
        recent.retain(|call| Some(call.id) != approval.call);
        recent.truncate(RECENT_CALLS);
        let open = approval.status == ApprovalStatus::Pending && viewer.decides(&approval.team);
        Ok(Self { like: if open { decide::identical(app, approval).await? } else { Vec::new() }, recent })
    }

    fn like_ids(&self) -> String {
        self.like.iter().map(|approval| approval.id.to_string()).collect::<Vec<_>>().join(",")
    }
}
