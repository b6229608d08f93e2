PYTHON ?= python3
BIN := .venv/bin
# .ci/run sets a faster installer.
INSTALL ?= $(BIN)/python -m pip install
INSTALLED := .venv/installed
# mypy must see the checkout under the name that it installs as.
MYPY_SOURCE := .mypy_cache/src/gapmend

TOOLS := .venv-tools
IMAGE := .venv-image

.PHONY: install demo test test-quick test-deploy lint

install: $(INSTALLED)

$(INSTALLED): pyproject.toml
	@echo Installing into .venv, which takes a few minutes and 4 GB.
	test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	@# An earlier release installed this build, whose files tensorflow would overwrite.
	$(BIN)/python -m pip uninstall --quiet --quiet --yes tensorflow-cpu
	$(INSTALL) --quiet --editable '.[dev]'
	$(BIN)/python -m compileall -q imputation storage pipelines
	touch $@

demo: install
	$(BIN)/gapmend demo
	$(BIN)/gapmend run demo/phylo.toml --overwrite
	$(BIN)/gapmend run demo/omics.toml --overwrite

# Idle BLAS threads spin, which takes a core from the other pytest worker.
PYTEST := OPENBLAS_THREAD_TIMEOUT=4 $(BIN)/pytest -n 2 --dist loadfile --no-loadscope-reorder

test: install
	$(PYTEST)

# The commands, the output directory, the public API, the readers and the shorter numerical tests.
# It starts no server.
QUICK_PIPELINES := commands output_directory output_safety checkpoints saved_models
QUICK_IMPUTATION := baselines cohort_auto_kernels design differential flat_tree gene_averaging \
	likelihood network omics_kernels profiles quality trees zeros

test-quick: install
	GAPMEND_EXAMPLES=10 $(PYTEST) $(QUICK_PIPELINES:%=tests/pipelines/test_%.py) \
		tests/test_public_api.py $(QUICK_IMPUTATION:%=tests/imputation/test_%.py) tests/storage \
		--ignore tests/storage/test_column_roles.py --ignore tests/storage/test_large_layers.py

# It needs Linux and micromamba. The pods run from what the image's install steps make.
test-deploy: install $(TOOLS)/bin/helm
	$(BIN)/python -m pip install --quiet dask-jobqueue dask-kubernetes
	NUMBA_CPU_NAME=x86-64-v3 NUMBA_CPU_FEATURES= sh deploy/install.sh $(IMAGE)
	PATH="$$PATH:$(CURDIR)/$(TOOLS)/bin" GAPMEND_IMAGE=$(CURDIR)/$(IMAGE) \
		$(BIN)/pytest -n 3 --dist loadfile tests/deploy

$(TOOLS)/bin/helm:
	micromamba create -q -y -p $(CURDIR)/$(TOOLS) -c conda-forge \
		bubblewrap etcd kubernetes-client kubernetes-helm kubernetes-server openssl seaweedfs

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	mkdir -p $(MYPY_SOURCE)
	ln -sf $(addprefix ../../../,imputation storage pipelines) $(MYPY_SOURCE)
	$(BIN)/mypy
	$(BIN)/lint-imports
