//! Which settings a reload applies, and which need a restart.

use super::{
    ApprovalsConfig, ClusterConfig, Config, Digests, SandboxConfig, ServiceLimits, WorkspacesConfig,
    console::ConsoleConfig, effects::EffectsConfig, extensions::ExtensionsConfig, images::ImagesConfig,
    network::NetworkConfig, operations::OperationsConfig, previews::PreviewsConfig, retention::RetentionConfig,
};

impl Config {
    /// Gives the settings that need a restart their values in `running`, and returns the names of those that differed.
    ///
    /// The patterns here have no `..`, so a new setting does not compile until it is listed. List it as `name: _` if
    /// the server reads it at each use, or follows its changes. Otherwise pass it to `keep`, where the reference of the
    /// configuration finds it.
    #[rustfmt::skip]
    pub fn keep_start_settings(&mut self, running: &Self) -> Vec<String> {
        let Self {
            workspaces, sandbox, network, extensions, approvals, effects, limits, node, cluster, console, operations,
            retention, images, previews, storage,
            public_url: _, rules: _, secrets: _, environments: _, mcp_servers: _, guardian: _, hooks: _,
            defaults: _, profiles: _, teams: _, quotas: _,
            path: _, rule_set: _, digests,
        } = self;
        let WorkspacesConfig { attachable_roots: _, idle_seconds: _, retention_seconds: _ } = workspaces;
        let SandboxConfig {
            backend, toolchains, user_id, readable_roots: _, grantable_roots: _, allow_unsandboxed: _,
        } = sandbox;
        let NetworkConfig {
            allow: _, deny: _, groups: _, hosts: _, proxy: _, no_proxy: _, ca_files: _, max_connections: _,
            max_session_connections: _, logged_per_hour: _, connect_timeout_seconds: _, silence_ms: _,
            pushes: _, max_push_mb: _, max_push_commits: _, max_push_diff_mb: _,
        } = network;
        let ExtensionsConfig {
            dynamic_tools_file: _, webhook_urls: _, max_dynamic_tools: _, scripts: _, tools: _,
        } = extensions;
        let ApprovalsConfig { expire_seconds: _ } = approvals;
        let EffectsConfig {
            checkpoints: _, scratch: _, keep_turns: _, max_files: _, max_file_mb: _, max_store_mb: _, max_diff_kb: _,
        } = effects;
        let ServiceLimits {
            body_bytes: _, command_bytes: _, upload_bytes: _, upload_entries: _, result_bytes: _, live_output_bytes: _,
            output_bytes: _, session_output_bytes: _, default_timeout_seconds: _, max_timeout_seconds: _,
            provision_seconds: _, wait_seconds: _, calls_per_session: _, calls_per_node: _, approvals_per_session: _,
            approval_bytes_per_session: _, terminals_per_session: _, sessions_per_node: _, live_sessions_per_node: _,
            connections_per_node: _, streams_per_node: _, agents_per_session: _, agent_depth: _, messages_per_agent: _,
            message_bytes: _, approvals_per_node: _, snapshots_per_team: _, body_stall_seconds: _, buffer_mb,
        } = limits;
        let ClusterConfig { database_connections, lease_seconds: _, abandon_seconds: _, drain_seconds: _ } = cluster;
        let ConsoleConfig { sign_in_hours: _, link_hours: _, oidc: _, webhooks: _ } = console;
        let OperationsConfig { tls, requests_per_second: _, request_burst: _ } = operations;
        let ImagesConfig {
            allow: _, plain_http: _, credentials: _, max_mb: _, max_entries: _, recheck_seconds: _, unused_seconds: _,
        } = images;
        let PreviewsConfig { url: preview_url, link_seconds: _ } = previews;
        let RetentionConfig { content_days: _, audit_days: _ } = retention;

        let mut kept = Kept { names: Vec::new(), digests, running: &running.digests };
        kept.keep("cluster.database_connections", database_connections, &running.cluster.database_connections);
        kept.keep("limits.buffer_mb", buffer_mb, &running.limits.buffer_mb);
        kept.keep("node", node, &running.node);
        kept.keep("operations.tls", tls, &running.operations.tls);
        kept.keep("previews.url", preview_url, &running.previews.url);
        kept.keep("sandbox.backend", backend, &running.sandbox.backend);
        kept.keep("sandbox.toolchains", toolchains, &running.sandbox.toolchains);
        kept.keep("sandbox.user_id", user_id, &running.sandbox.user_id);
        kept.keep("storage", storage, &running.storage);
        kept.names
    }
}

/// The settings whose new values have been set aside.
struct Kept<'a> {
    names: Vec<String>,
    digests: &'a mut Digests,
    running: &'a Digests,
}

impl Kept<'_> {
    fn keep<T: Clone + PartialEq>(&mut self, setting: &str, new: &mut T, running: &T) {
        if new != running {
            new.clone_from(running);
            self.names.extend(self.digests.changed_within(setting, self.running).map(str::to_owned));
        }
        self.digests.keep(setting, self.running);
    }
}
