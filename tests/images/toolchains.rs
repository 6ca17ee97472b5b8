//! Real toolchains with their default settings. Each is told only where its packages are, which is on loopback.

use tollgate_testkit::*;

use crate::{NETWORK, assert_has};

/// Serves what a script makes.
async fn published(script: &str) -> Mock {
    let folder = host_dir();
    on_host(&folder, script).await;
    files(folder).await
}

pub async fn python_index() -> Mock {
    published(PYTHON_INDEX).await
}

/// A server, and a session in which `$PACKAGES` is the URL of `packages`.
async fn session_using(packages: &Mock) -> (TestApp, Session) {
    let app = TestApp::builder().config(NETWORK).start().await;
    let env = json!({"PACKAGES": format!("http://pkg.test:{}", packages.port())});
    let session = app.session(json!({"approval_mode": "never", "env": env})).await;
    (app, session)
}

#[tokio::test]
async fn uv_makes_a_project_and_adds_a_package() {
    let index = python_index().await;
    let (_app, session) = session_using(&index).await;
    session.write("uv", std::fs::read(venv_bin("uv")).unwrap()).await;
    let script = "chmod +x uv && ./uv init --bare app && cd app && ../uv add --default-index $PACKAGES/simple/ greeting \
                  && ../uv run --no-sync python -m greeting";
    assert_eq!(session.stdout(script).await, "hello\n");
}

const MODULE: &str = r#"
module=example.com/greeting; mkdir -p $module/@v $module@v1.0.0
echo "module $module" | tee $module/@v/v1.0.0.mod >$module@v1.0.0/go.mod
printf 'package greeting\nconst Text = "hello"\n' >$module@v1.0.0/greeting.go
echo '{"Version": "v1.0.0"}' >$module/@v/v1.0.0.info; echo v1.0.0 >$module/@v/list
jar --create --no-manifest --file $module/@v/v1.0.0.zip $module@v1.0.0/*
"#;

const GO_TEST: &str = r#"package app
import ("testing"; "example.com/greeting")
func TestText(t *testing.T) { if greeting.Text != "hello" { t.Fail() } }
"#;

#[tokio::test]
#[ignore = "slow: run scripts/test-long"]
async fn go_fetches_a_module_and_runs_a_test() {
    let proxy = published(MODULE).await;
    let (_app, session) = session_using(&proxy).await;
    session.write("app_test.go", GO_TEST).await;
    let script = "export GOPROXY=$PACKAGES GONOSUMDB=example.com; go mod init app && go mod tidy && go test";
    assert_has(session.stdout(script).await, "PASS\n");
}

const GEM: &str = r#"
mkdir gems lib; echo 'puts "hello"' >lib/greeting.rb
echo 'Gem::Specification.new("greeting", "1.0") { _1.summary = "a"; _1.authors = ["a"]; _1.files = ["lib/greeting.rb"] }' >spec
gem build -q spec -o gems/greeting-1.0.gem; gem generate_index -q
"#;

#[tokio::test]
#[ignore = "slow: run scripts/test-long"]
async fn bundler_installs_a_gem() {
    let gems = published(GEM).await;
    let (_app, session) = session_using(&gems).await;
    session.write("Gemfile", "source ENV['PACKAGES']\ngem 'greeting'\n").await;
    let script = "bundle install >&2 && bundle exec ruby -e 'require \"greeting\"'";
    assert_eq!(session.stdout(script).await, "hello\n");
}

const POM: &str = "<project><modelVersion>4.0.0</modelVersion>
  <groupId>com.example</groupId><artifactId>app</artifactId><version>1</version>
  <properties><maven.compiler.source>8</maven.compiler.source><maven.compiler.target>8</maven.compiler.target></properties>
  <repositories><repository><id>central</id><url>${env.PACKAGES}</url></repository></repositories>
  <pluginRepositories><pluginRepository><id>central</id><url>${env.PACKAGES}</url></pluginRepository></pluginRepositories>
</project>";

#[tokio::test]
#[ignore = "slow: run scripts/test-long"]
async fn maven_fetches_its_compiler_and_builds() {
    let central = files("/usr/share/maven-repo".into()).await;
    let (_app, session) = session_using(&central).await;
    session.write("pom.xml", POM).await;
    let source = "class App { public static void main(String[] words) { System.out.println(\"hello\"); } }";
    session.write("src/main/java/App.java", source).await;
    assert_eq!(session.stdout("mvn -B -q compile >&2 && java -cp target/classes App").await, "hello\n");
}
