PYTHON ?= python$(shell cat .python-version)
export PATH := $(CURDIR)/.venv/bin:$(PATH)

.PHONY: reproduce install test test-book test-code in-step lint export book pretrained

reproduce: install  ## Run the synthetic demo grid and build the book
	rumex sweep grids/demo.toml --jobs 2
	jupyter-book build .

install: .venv/installed

.venv/installed: pyproject.toml constraints.txt
	test -x .venv/bin/pip || $(PYTHON) -m venv .venv
	.venv/bin/pip install --quiet --constraint constraints.txt --editable '.[dev]'
	@# The speed benchmark's baseline. It asks for the OpenCV with windows, which would overwrite our headless one.
	.venv/bin/pip install --quiet --constraint constraints.txt --no-deps sahi
	touch $@

test: install  ## Every check that CI runs
	@# The book is built on one core, so the code's checks run beside it.
	OMP_NUM_THREADS=1 $(MAKE) --jobs 2 --output-sync=target test-book test-code

test-book: in-step
	jupyter-book build . --warningiserror --keep-going
	pytest tests/report -p no:cacheprovider

test-code: lint
	@# The book takes longest, so these yield to it.
	nice -n 3 pytest --numprocesses 2 --ignore tests/report
	nbdev_test --n_workers 1

in-step: install
	@# Export in a copy, so that the check changes nothing and needs no commit.
	@copy=$$(mktemp -d) && trap 'rm -rf "$$copy"' EXIT && \
	  cp -R Makefile settings.ini pyproject.toml nbs grids rumex_repro "$$copy" && \
	  $(MAKE) --silent -C "$$copy" export && \
	  diff -r -x __pycache__ rumex_repro "$$copy/rumex_repro" && diff -r nbs "$$copy/nbs" && \
	  diff pyproject.toml "$$copy/pyproject.toml" || \
	  { echo "The notebooks and rumex_repro/ are out of step: run 'make export'."; exit 1; }

lint: in-step
	ruff check .
	ruff format --check .
	lint-imports --no-cache
	mypy

export:  ## Clear the notebooks' outputs and write rumex_repro/ from them
	@# The --clear_all of nbdev_clean would strip the `parameters` tag along with the outputs.
	jupyter nbconvert --log-level WARN --clear-output $$(find nbs -name "*.ipynb" -not -path "*/.*")
	nbdev_clean
	nbdev_export
	rm -rf rumex_repro/assets && mkdir rumex_repro/assets
	cp -R nbs/pretrained rumex_repro/assets
	cp -R nbs/train.ipynb nbs/templates/* grids/*.toml rumex_repro/assets

book: install
	jupyter-book build .

pretrained: install  ## Rebuild the detector that ships, from the labelled images in DATA
	RUMEX_FLOAT32=1 python scripts/build_pretrained.py $(or $(DATA),../shared/data)
	$(MAKE) export
