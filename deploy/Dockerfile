# From the repository's root: docker build -f deploy/Dockerfile -t registry.example/muxd:TAG .
ARG BASE=python:3.11-slim

FROM ${BASE} AS build
WORKDIR /src
RUN python -m venv /opt/muxd
COPY requirements requirements
RUN /opt/muxd/bin/pip install --no-cache-dir --no-deps --requirement requirements/run.txt
COPY . .
# The constraint pins the build backend.
RUN PIP_CONSTRAINT=/src/requirements/test.txt /opt/muxd/bin/pip install --no-cache-dir --no-deps .

FROM ${BASE}
COPY --from=build /opt/muxd /opt/muxd
# pip has compiled the bytecode, so nothing needs a writable root file system.
ENV PATH=/opt/muxd/bin:$PATH PYTHONDONTWRITEBYTECODE=1
# A number, because the kubelet cannot check runAsNonRoot against a name.
USER 65532:65532
ENTRYPOINT ["muxd"]
CMD ["serve"]
