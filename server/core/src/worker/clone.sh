# shellcheck shell=sh
# Puts a repository's `ref` in the workspace: by a clone, or by a fetch if a snapshot brought a repository.
url=$1 ref=$2 name=$3 email=$4 depth=${5:+--depth=$5} submodules=$6

# LFS files stay pointers, since their content is often on a host that the clone may not reach.
# A snapshot's HOME may have settings that run programs.
export GIT_LFS_SKIP_SMUDGE=1 GIT_CONFIG_GLOBAL=/dev/null LC_ALL=C

plain_git() {
    git -c core.hooksPath=/dev/null -c diff.ignoreSubmodules=all -c fetch.recurseSubmodules=no -c gc.auto=0 \
        -c maintenance.auto=false "$@"
}

refuse() {
    echo "$1" >&2
    exit 1
}

fetch() {
    plain_git fetch --progress ${depth:+"$depth"} origin "$@"
}

# Moves the local branch to the remote's newest commit. Commits that only the snapshot has are never dropped.
check_out_branch() {
    tip=refs/remotes/origin/$ref own=''
    if plain_git show-ref --quiet --verify "refs/heads/$ref"; then
        # shellcheck disable=SC2086 # They are object ids.
        own=$(plain_git log --max-count=10 --format='%h %s' "refs/heads/$ref" --not "$tip" $fetched_before --)
    fi
    if [ -z "$own" ]; then
        plain_git checkout --quiet --no-track -B "$ref" "$tip" --
    elif plain_git merge-base --is-ancestor "$tip" "refs/heads/$ref"; then
        plain_git checkout --quiet "$ref" --
    else
        refuse "$ref has moved on, and the snapshot has commits on it that the remote lacks:
$own"
    fi
}

# Checks out the newest commit of a branch, or else any other ref, such as a pull request's, or else a commit.
check_out() {
    if plain_git ls-remote --exit-code origin "refs/heads/$ref" >/dev/null; then
        fetch "+refs/heads/$ref:refs/remotes/origin/$ref"
        check_out_branch
        branch=$ref
    elif plain_git cat-file -e "$ref^{commit}" 2>/dev/null && ! plain_git show-ref --quiet "$ref"; then
        plain_git checkout --quiet --detach "$ref" --
    else
        fetch "$ref"
        plain_git checkout --quiet --detach FETCH_HEAD --
    fi
}

check_out_submodules() {
    plain_git submodule update --quiet --init --recursive --progress ${depth:+"$depth"}
}

clone() {
    [ -z "$(ls -A)" ] || refuse "the snapshot has files and no repository, so there is nothing to fetch into"
    git clone --progress ${ref:+--no-checkout} ${depth:+"$depth"} -- "$url" .
    if [ -n "$ref" ] && ! git checkout --quiet "$ref" -- 2>/dev/null; then
        check_out
    fi
    [ -z "$submodules" ] || check_out_submodules
}

# The repository's own configuration is set aside meanwhile, since whoever made the snapshot wrote it.
refresh() {
    if [ -L .git ] || [ ! -d .git ] || [ -e .git/commondir ]; then
        refuse "the snapshot's .git is not a repository of its own"
    fi
    if [ -f .git/config.snapshot ]; then
        # An earlier run was killed.
        mv -T .git/config.snapshot .git/config
        find .git -name '*.lock' -type f -delete
    fi
    format=$(git config --file .git/config extensions.objectformat || true)
    mv -T .git/config .git/config.snapshot
    trap 'mv -T .git/config.snapshot .git/config' EXIT
    git config --file .git/config core.repositoryformatversion 1
    [ -z "$format" ] || git config --file .git/config extensions.objectformat "$format"
    git config remote.origin.url "$url"
    fetched_before=$(plain_git for-each-ref --format='%(objectname)' refs/remotes/origin)
    [ -n "$depth" ] || fetch --prune --tags --force '+refs/heads/*:refs/remotes/origin/*'
    [ -n "$ref" ] || ref=$(plain_git ls-remote --symref origin HEAD | sed -n 's|^ref: refs/heads/\(.*\)\tHEAD$|\1|p')
    ref=${ref:-HEAD}
    check_out
    if [ -n "$submodules" ]; then
        # Each has a configuration of its own, so they are cloned anew.
        plain_git ls-files -z --stage | sed -zn 's/^160000 [^\t]*\t//p' | xargs -0r rm -rf --
        rm -rf .git/modules
        check_out_submodules
    fi
    trap - EXIT
    mv -T .git/config.snapshot .git/config
    git config --file .git/config --replace-all remote.origin.url "$url"
    [ -z "$submodules" ] || git config --file .git/config --replace-all submodule.active .
}

branch='' fetched_before=''
if [ -e .git ] || [ -L .git ]; then refresh; else clone; fi
setting() { git config --file .git/config --replace-all "$@"; }
setting user.name "$name"
setting user.email "$email"
if [ -n "$branch" ]; then
    setting remote.origin.fetch '+refs/heads/*:refs/remotes/origin/*'
    setting "branch.$branch.remote" origin
    setting "branch.$branch.merge" "refs/heads/$branch"
fi
