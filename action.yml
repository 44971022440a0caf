name: Set up perffs
description: Install perffs, a simulated Linux perf_event core, and check that this runner can use it.
inputs:
  python:
    description: The Python to install into, 3.11 or later. Run actions/setup-python first.
    default: python
  check:
    description: What must work, as `perffs doctor` tries it. One of run, mount and all.
    default: all
runs:
  using: composite
  steps:
    - shell: bash
      env:
        PYTHON: ${{ inputs.python }}
        CHECK: ${{ inputs.check }}
      run: |
        root=$GITHUB_ACTION_PATH
        . "$root/scripts/setup.sh"
        need_packages fuse3 libfuse3-dev pkg-config gcc libc6-dev
        source=$(mktemp -d "$RUNNER_TEMP/perffs.XXXXXX")
        copy_source "$source"
        "$PYTHON" -m pip install --quiet "$source"
        "$PYTHON" -c 'import sysconfig; print(sysconfig.get_path("scripts"))' >>"$GITHUB_PATH"
        if [ "$CHECK" = all ]; then set --; else set -- "$CHECK"; fi
        "$PYTHON" -P -m perffs doctor "$@"
