# From the repository's root: docker build -f deploy/Dockerfile -t gapmend .
ARG BASE=docker.io/library/python:3.11-slim-bookworm

FROM $BASE AS build
# numba would compile for this machine's very processor, and again on any other. On Arm: generic
ARG CPU=x86-64-v3
ENV NUMBA_CPU_NAME=$CPU NUMBA_CPU_FEATURES=""
# More packages, such as gcsfs for gs:// or adlfs for abfs://
ARG PACKAGES=""
COPY . /source
RUN sh /source/deploy/install.sh /opt/gapmend $PACKAGES

FROM $BASE
ARG CPU=x86-64-v3
ENV NUMBA_CPU_NAME=$CPU NUMBA_CPU_FEATURES=""
COPY --from=build /opt/gapmend /opt/gapmend
USER 10001:10001
WORKDIR /tmp
ENTRYPOINT ["/opt/gapmend/bin/enter"]
CMD ["gapmend", "--help"]
