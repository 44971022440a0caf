# docker build -t perffs .                       perffs and perf
# docker build -t perffs --target executed .     the same, with what --counts executed needs
# docker build -t perffs-test --target test .    that one, with the integration tests
#
# Behind a proxy, pass --secret id=apt,src=FILE (an apt.conf), id=pip (a pip.conf) and id=ca
# (certificates, which those two can name as /run/secrets/ca). None of them stays in the image.
ARG BASE_IMAGE=debian:bookworm-slim
ARG RUNTIME_IMAGE=runtime
ARG EXECUTED_IMAGE=executed

FROM ${BASE_IMAGE} AS base
ARG DEBIAN_FRONTEND=noninteractive
RUN --mount=type=secret,id=apt,target=/etc/apt/apt.conf.d/99host,mode=0444 \
    --mount=type=secret,id=ca,mode=0444 \
    apt-get update -qq \
    && apt-get install -qq --no-install-recommends python3 fuse3 linux-perf >/dev/null \
    && apt-get clean && rm -rf /var/lib/apt/lists/*

# pyfuse3 comes only as source, and the compiler stays in this stage.
FROM base AS build
ARG DEBIAN_FRONTEND=noninteractive
RUN --mount=type=secret,id=apt,target=/etc/apt/apt.conf.d/99host,mode=0444 \
    --mount=type=secret,id=ca,mode=0444 \
    apt-get update -qq \
    && apt-get install -qq --no-install-recommends \
        gcc libc6-dev libfuse3-dev pkg-config python3-dev python3-pip python3-venv >/dev/null
WORKDIR /src
COPY pyproject.toml ./
RUN --mount=type=secret,id=pip,target=/etc/pip.conf --mount=type=secret,id=ca \
    python3 -m venv --without-pip /opt/perffs \
    && python3 -c 'import sys, tomllib; print(*tomllib.load(sys.stdin.buffer)["project"]["dependencies"], sep="\n")' \
        <pyproject.toml >requirements.txt \
    && CFLAGS='-O2 -g0' pip --python /opt/perffs/bin/python install -q --no-cache-dir -r requirements.txt \
    && find /opt/perffs -path '*/site-packages/*' -type d \( -name tests -o -name _tests \) -prune -exec rm -r {} +
COPY README.md ./
COPY perffs perffs
RUN --mount=type=secret,id=pip,target=/etc/pip.conf --mount=type=secret,id=ca \
    pip --python /opt/perffs/bin/python install -q --no-cache-dir --no-deps .

FROM base AS runtime
COPY --from=build /opt/perffs /opt/perffs
ENV PATH=/opt/perffs/bin:$PATH
ENTRYPOINT ["perffs"]
CMD ["--help"]

# The engine is built in advance for root. Any other user's first run builds its own.
FROM ${RUNTIME_IMAGE} AS executed
ARG DEBIAN_FRONTEND=noninteractive
RUN --mount=type=secret,id=apt,target=/etc/apt/apt.conf.d/99host,mode=0444 \
    --mount=type=secret,id=ca,mode=0444 \
    apt-get update -qq \
    && apt-get install -qq --no-install-recommends gcc libc6-dev valgrind >/dev/null \
    && apt-get clean && rm -rf /var/lib/apt/lists/* \
    && python -c 'from perffs.run.engine import build; build.ensure_built()'

# There is no copy of the source here, so the tests meet the installed package.
FROM ${EXECUTED_IMAGE} AS test
ARG DEBIAN_FRONTEND=noninteractive
WORKDIR /src
COPY pyproject.toml ./
RUN --mount=type=secret,id=apt,target=/etc/apt/apt.conf.d/99host,mode=0444 \
    --mount=type=secret,id=pip,target=/etc/pip.conf --mount=type=secret,id=ca,mode=0444 \
    apt-get update -qq \
    && apt-get install -qq --no-install-recommends python3-pip >/dev/null \
    && apt-get clean && rm -rf /var/lib/apt/lists/* \
    && python3 -c 'import sys, tomllib; print(*tomllib.load(sys.stdin.buffer)["project"]["optional-dependencies"]["test"], sep="\n")' \
        <pyproject.toml >requirements.txt \
    && pip --python /opt/perffs/bin/python install -q --no-cache-dir -r requirements.txt
COPY README.md ./
COPY docs docs
COPY scripts scripts
# Only so that the links scripts/perf-* lead somewhere.
COPY perffs/shell/perf* perffs/shell/
COPY tests tests
ENV CI=true
ENTRYPOINT ["pytest", "-q", "-p", "no:cacheprovider"]
CMD ["-n", "2", "tests/mount", "tests/client/test_programs.py", "tests/cookbook", \
    "tests/scripts", "--ignore", "tests/scripts/test_demo.py", \
    "--ignore", "tests/mount/test_tools.py"]

FROM runtime
