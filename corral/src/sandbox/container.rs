//! Starting, replacing and stopping a sandbox's container.

use anyhow::{Context, Result, ensure};

use super::{
    Sandbox, Session,
    blueprint::{self, Blueprint},
    gpu, home, inside,
    keeper::{self, Keeper},
    network,
    options::{Options, Port},
    sign_in, trust, vm,
};
use crate::{
    control::keeper::{Charge, Request, Status},
    engine::{Container, Kind, limits::Meter},
    progress,
    settings::{config::Config, sandbox::SandboxSettings},
    sys::files,
    workspace::{Layout, OffLimits},
};

impl Sandbox {
    /// Creates and starts whatever is missing. If a step fails, what was started is stopped.
    pub async fn open(&self) -> Result<Session> {
        let session = self.start().await?;
        // After the review's baseline is taken, and outside the lock that `stop` needs.
        session.set_up().await?;
        Ok(session)
    }

    async fn start(&self) -> Result<Session> {
        let _lock = self.lock().await?;
        let config = Config::load(&self.place.paths)?;
        if let Some(keeper) = self.keeper().await? {
            // In case the command that started it was cut short.
            self.place.workspace().start_review()?;
            return self.join(keeper, &config).await;
        }
        self.admit()?;
        network::require_netd(&self.engine).await?;
        self.record()?;
        let options = Options::load(&self.place)?;
        let mut started = None;
        let open = async {
            let (id, is_new) = self.provide(&config, &options).await?;
            // It reads the whole tree, which takes about as long as the steps below.
            let workspace = self.place.workspace();
            let baseline = tokio::task::spawn_blocking(move || workspace.start_review());
            self.engine.start(started.insert(id.clone())).await?;
            let running = self
                .engine
                .inspect(&id)
                .await?
                .and_then(|container| self.charge(container));
            let charge = running.context(
                "the container ended as soon as it started. Its image needs /bin/sh and sleep",
            )?;
            let pid = charge.process.host_pid();
            vm::check_shares(&self.engine, &id).await?;
            let keeper = Keeper::start(&self.place, charge).await?;
            keeper.publish(&options.publish).await?;
            let session = self.join(keeper, &config).await?;
            baseline.await??;
            if options.nvidia {
                gpu::finish(&session).await?;
            }
            if is_new && pid.is_some_and(|pid| Meter::memory(pid, &id).is_none()) {
                self.place.workspace().notify(
                    "This host cannot limit the sandbox's memory, and limits its tasks only by ulimit. Both take cgroup v2 and, for podman, a systemd login session.",
                )?;
            }
            anyhow::Ok(session)
        };
        let opened = open.await;
        if opened.is_err() {
            // The first error is the one to report.
            if let Some(id) = started {
                let _ = self.engine.stop(&id).await;
            }
            let _ = self.wind_down().await;
        }
        opened
    }

    /// The keeper of the running sandbox, started anew if it has died.
    pub(super) async fn keeper(&self) -> Result<Option<Keeper>> {
        let found = Keeper::find(&self.place).await?;
        if let Some(keeper) = found.filter(|keeper| keeper.charge.engine == self.engine.kind.name())
        {
            vm::check_same_engine(&self.engine, &keeper.charge.process)?;
            return Ok(Some(keeper));
        }
        match self
            .container()
            .await?
            .and_then(|container| self.charge(container))
        {
            Some(charge) if self.place.workspace().is_open() => {
                Keeper::start(&self.place, charge).await.map(Some)
            }
            // Started behind corral's back, so with mounts that may no longer fit.
            Some(charge) => self.engine.stop(&charge.container).await.map(|()| None),
            None => Ok(None),
        }
    }

    fn charge(&self, container: Container) -> Option<Charge> {
        Some(Charge {
            folder: self.place.folder.clone(),
            engine: self.engine.kind.name().into(),
            process: self.engine.instance(&container)?,
            container: container.id,
        })
    }

    async fn join(&self, keeper: Keeper, config: &Config) -> Result<Session> {
        let Charge {
            container, process, ..
        } = keeper.charge.clone();
        let connect = async {
            let link =
                network::Link::attach(&self.place, &self.engine, process, config.pool).await?;
            sign_in::prepare(&self.place, &link.attached.placeholders)?;
            trust::prepare(
                &self.engine,
                &container,
                &self.place,
                &link.attached.authority,
            )
            .await?;
            Ok(link)
        };
        let (_, link) = tokio::try_join!(keeper.ask(&Request::Settle), connect)?;
        keeper.offer_display().await?;
        let settings = SandboxSettings::load(&self.place.paths, &self.place.project)?;
        home::write_files(&self.place, &settings.files, &link.attached.placeholders)?;
        Ok(Session {
            engine: self.engine.clone(),
            link,
            keeper,
            settings,
        })
    }

    pub fn admit(&self) -> Result<()> {
        let sockets = [self.engine.socket.clone()];
        let real = OffLimits::of_this_user(&sockets)?.admit(&self.place.folder)?;
        ensure!(
            real == self.place.folder,
            "{} has become a link to {}",
            self.place.folder.display(),
            real.display()
        );
        Ok(())
    }

    /// A stopped container whose mounts fit the folder as it is now, and whether it is new.
    async fn provide(&self, config: &Config, options: &Options) -> Result<(String, bool)> {
        keeper::wait_for_end(&self.place).await?;
        let layout = self.open_workspace()?;
        vm::check_options(&self.engine, options)?;
        vm::check_letter_case(&self.engine, &layout)?;
        let settings = SandboxSettings::load(&self.place.paths, &self.place.project)?;
        let covers =
            self.place
                .workspace()
                .cover(&layout, &settings.hide, settings.private_dependencies)?;
        let blueprint = Blueprint::draw(&self.place, &layout, covers, options, config)?;
        if let Some(container) = self.container().await? {
            if blueprint.fits(&container) {
                return Ok((container.id, false));
            }
            self.engine.remove(&container.id).await?;
            self.place.workspace().notify(
                "What must be mounted has changed, so the container is new. Its home folder and commits are as they were.",
            )?;
        }
        if let Some(top) = &layout.enclosing {
            let top = top.display();
            self.place.workspace().notify(&format!("This folder is only a part of the repository in {top}, so the sandbox has no git history. Run corral there to have it."))?;
        }
        let spec = blueprint.spec(self, config).await?;
        let what = "Creating the container; a new image takes longer, once";
        let id = progress::if_slow(what, self.engine.create(&spec)).await?;
        Ok((id, true))
    }

    fn open_workspace(&self) -> Result<Layout> {
        let (workspace, home) = (self.place.workspace(), self.place.home());
        let layout = workspace.open()?;
        files::create_private_folder(&home)?;
        let servers = workspace.copy_dotfiles(&layout, &self.place.user_folders(), &home)?;
        sign_in::give_claude_servers(&self.place, servers)?;
        Ok(layout)
    }

    /// Saves the options, and takes away a container that does not match them or the settings.
    pub async fn configure(&self, options: &Options) -> Result<()> {
        let _lock = self.lock().await?;
        self.admit()?;
        let container = self.container().await?;
        vm::check_options(&self.engine, options)?;
        if options.nvidia {
            gpu::Gpus::from_cdi()?;
        }
        let recipe = blueprint::recipe(self, options, &Config::load(&self.place.paths)?).await?;
        if let Some(container) = container.filter(|container| !recipe.made(container)) {
            self.halt().await?;
            self.engine.remove(&container.id).await?;
        } else if let Some(keeper) = self.keeper().await? {
            let dropped = Options::load(&self.place)?
                .publish
                .into_iter()
                .filter(|port| !options.publish.contains(port));
            for Port { inside, .. } in dropped {
                // The user may have stopped publishing it already.
                let _ = keeper.ask(&Request::Unpublish { inside }).await;
            }
            keeper.publish(&options.publish).await?;
        }
        self.record()?;
        options.save(&self.place)
    }

    /// Brings the container up to date with the image and the settings. Returns whether it was not,
    /// or `None` if there is none.
    pub async fn update(&self) -> Result<Option<bool>> {
        let lock = self.lock().await?;
        let Some(container) = self.container().await? else {
            return Ok(None);
        };
        self.admit()?;
        let (options, config) = (
            Options::load(&self.place)?,
            Config::load(&self.place.paths)?,
        );
        if blueprint::recipe(self, &options, &config)
            .await?
            .made(&container)
        {
            return Ok(Some(false));
        }
        let was_running = self.halt().await?;
        self.engine.remove(&container.id).await?;
        if was_running {
            drop(lock);
            self.open().await?;
        } else {
            let provided = self.provide(&config, &options).await;
            self.wind_down().await?;
            provided?;
        }
        Ok(Some(true))
    }

    /// Returns whether it was running.
    pub async fn stop(&self) -> Result<bool> {
        let _lock = self.lock().await?;
        self.halt().await
    }

    pub(super) async fn halt(&self) -> Result<bool> {
        let running = self
            .container()
            .await?
            .filter(|container| container.pid.is_some());
        if let Some(container) = &running {
            // Nothing may keep a sandbox from being stopped. What has not crossed does so later.
            let last_words = async {
                self.keeper()
                    .await?
                    .context("no keeper")?
                    .ask(&Request::Settle)
                    .await?;
                if self.engine.kind == Kind::Podman {
                    inside::reclaim(&self.engine, &container.id, &self.place, &[]).await?;
                }
                anyhow::Ok(())
            };
            let _ = tokio::time::timeout(std::time::Duration::from_secs(10), last_words).await;
            self.engine.stop(&container.id).await?;
            network::detach(&self.place, false).await?;
        }
        self.wind_down().await?;
        Ok(running.is_some())
    }

    /// Once the container has stopped.
    pub(super) async fn wind_down(&self) -> Result<()> {
        if !self.place.state().exists() {
            return Ok(());
        }
        keeper::wait_for_end(&self.place).await?;
        self.place.workspace().close(&[])
    }

    /// Asks the keeper of a running sandbox. For a stopped one, deals with what a crash left.
    pub async fn ask(&self, request: &Request) -> Result<Option<Status>> {
        let _lock = self.lock().await?;
        match self.keeper().await? {
            Some(keeper) => keeper.ask(request).await.map(Some),
            None => self.wind_down().await.map(|()| None),
        }
    }
}
