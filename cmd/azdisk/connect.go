package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"os"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/Azure/azure-sdk-for-go/sdk/azcore"
	"github.com/Azure/azure-sdk-for-go/sdk/azcore/policy"
	"github.com/Azure/azure-sdk-for-go/sdk/azidentity"
	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/azdisk/azdisk-csi/internal/azure"
	"github.com/azdisk/azdisk-csi/internal/azure/config"
	"github.com/azdisk/azdisk-csi/internal/azure/credential"
	"github.com/azdisk/azdisk-csi/internal/cli/gather"
	"github.com/azdisk/azdisk-csi/internal/cli/preflight"
	"github.com/azdisk/azdisk-csi/internal/fault"
	"github.com/azdisk/azdisk-csi/internal/release"
)

const configVariable = "AZURE_CREDENTIAL_FILE"

// azureFlags say where Azure is and who signs in.
type azureFlags struct {
	configFile, configSecret string
	azLogin                  bool
	cloudName                string
	subscription, group      string
}

func (f *azureFlags) register(root *cobra.Command) {
	flags := root.PersistentFlags()
	flags.StringVar(&f.configFile, "cloud-config", "", "the driver's azure.json")
	flags.StringVar(&f.configSecret, "cloud-config-secret", "", "Secret NAMESPACE/NAME that holds it")
	flags.BoolVar(&f.azLogin, "az-login", false, "your login, not the cloud config's")
	flags.StringVar(&f.cloudName, "azure-cloud", "", "AzureChinaCloud or AzureUSGovernment")
	flags.StringVar(&f.subscription, "subscription", "", "the cluster's; by default, its nodes'")
	flags.StringVar(&f.group, "resource-group", "", "the cluster's; by default, its nodes'")
	root.MarkFlagsMutuallyExclusive("cloud-config", "cloud-config-secret")
	root.MarkFlagsRequiredTogether("subscription", "resource-group")
}

// session is the two sides, as far as they could be set up.
type session struct {
	gather.Sources
	namespace string
	login     preflight.Login
}

func (s *session) close() {
	if s.Azure != nil {
		s.Azure.Close()
	}
}

// connect fails only for what the user named. A side that is merely absent becomes a gap.
func (a *app) connect(ctx context.Context) (*session, error) {
	s, err := a.connectKubernetes()
	if err != nil {
		return nil, err
	}
	if a.group != "" && (!azure.UsableName(a.group) || !azure.UsableName(a.subscription)) {
		return nil, errors.New("--subscription and --resource-group take a bare ID and a bare name")
	}
	if s.Cloud, err = a.loadCloud(ctx, s); err != nil {
		return nil, err
	}
	s.Cloud.SubscriptionID, s.Cloud.ResourceGroup = cmp.Or(a.subscription, s.Cloud.SubscriptionID), cmp.Or(a.group, s.Cloud.ResourceGroup)
	var authorizer azure.Authorizer
	if s.login.Operator = a.azLogin || s.Cloud.Origin == ""; s.login.Operator {
		authorizer, s.AzureError = newAzLogin(s.Cloud)
	} else {
		authorizer, s.AzureError = credential.New(s.Cloud, credential.Options{Transport: a.signInTransport})
	}
	if s.AzureError == nil {
		s.login.Identity = authorizer.Identity()
		s.Azure, s.AzureError = azure.NewClient(azure.Options{
			Endpoint: s.Cloud.ResourceManager(), Authorizer: authorizer, Transport: a.transport, UserAgent: "azdisk/" + release.Version(version),
			AzureStack: s.Cloud.IsAzureStack(), APIVersions: azure.APIVersions(s.Cloud.APIVersions),
		})
	}
	return s, nil
}

func (a *app) connectKubernetes() (*session, error) {
	s := &session{Sources: gather.Sources{Driver: a.driver, DriverNamespace: a.driverNamespace, Patience: a.patience, Progress: a.status.show}}
	rules := clientcmd.NewDefaultClientConfigLoadingRules()
	rules.ExplicitPath, rules.MigrationRules = a.kubeconfig, nil
	loader := clientcmd.NewNonInteractiveDeferredLoadingClientConfig(rules, &a.overrides)
	namespace, _, _ := loader.Namespace() // Its error comes again below.
	s.namespace = cmp.Or(a.overrides.Context.Namespace, namespace, "default")
	if len(validation.IsDNS1123Label(s.namespace)) > 0 {
		return nil, fmt.Errorf("%q cannot be the name of a namespace", s.namespace)
	}
	rest, err := loader.ClientConfig()
	switch {
	case err == nil:
		rest.UserAgent = "azdisk/" + release.Version(version)
		s.API, s.APIError = gather.NewAPI(rest)
	case a.kubeconfig != "" || a.overrides.CurrentContext != "":
		return nil, fmt.Errorf("kubeconfig: %w", err)
	case clientcmd.IsEmptyConfig(err):
		s.APIError = errors.New("there is no kubeconfig; set KUBECONFIG or give --kubeconfig")
	default:
		s.APIError = err
	}
	return s, nil
}

// loadCloud reads the cloud configuration that was named, and never one that was not.
func (a *app) loadCloud(ctx context.Context, s *session) (*config.Config, error) {
	file := cmp.Or(a.configFile, os.Getenv(configVariable))
	source := &config.Source{SecretName: a.configSecret, Getenv: func(key string) string {
		if key == configVariable {
			return file
		}
		return os.Getenv(key)
	}}
	switch {
	case a.configSecret != "":
		namespace, name, _ := strings.Cut(a.configSecret, "/")
		if namespace == "" || name == "" {
			return nil, errors.New("--cloud-config-secret takes NAMESPACE/NAME, such as kube-system/azure-cloud-provider")
		}
		if s.APIError != nil {
			return nil, fmt.Errorf("read Secret %s: %w", a.configSecret, s.APIError)
		}
		data, _, err := s.API.Secret(ctx, namespace, name, "cloud-config")
		if err != nil || len(data) == 0 {
			return nil, fmt.Errorf("read Secret %s: %w", a.configSecret, cmp.Or(err, errors.New("it does not exist, or has no key cloud-config")))
		}
		file, source.Secret = os.DevNull, func(context.Context) ([]byte, bool, error) { return data, true, nil }
	case file == "":
		cloud := &config.Config{Cloud: a.cloudName}
		if !slices.ContainsFunc([]string{"AzureCloud", "AzureChinaCloud", "AzureUSGovernment"}, cloud.IsCloud) {
			return nil, fmt.Errorf("--azure-cloud is %q; it must be AzureCloud, AzureChinaCloud or AzureUSGovernment", a.cloudName)
		}
		return cloud, nil
	}
	return source.Load(ctx)
}

// azLogin signs requests with the operator's own login, which it gets from the Azure CLI.
type azLogin struct {
	cli   *azidentity.AzureCLICredential
	scope string

	mu      sync.Mutex
	token   azcore.AccessToken
	failure error
}

func newAzLogin(cloud *config.Config) (*azLogin, error) {
	cli, err := azidentity.NewAzureCLICredential(nil)
	audience := cmp.Or(cloud.Environment.Audience, cloud.BuiltInEndpoints().Audience)
	return &azLogin{cli: cli, scope: audience + "/.default"}, err
}

func (l *azLogin) Authorize(ctx context.Context, req *http.Request) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.failure == nil && time.Until(l.token.ExpiresOn) < time.Minute {
		var err error
		if l.token, err = l.cli.GetToken(ctx, policy.TokenRequestOptions{Scopes: []string{l.scope}}); err != nil {
			l.failure = fault.Unauthenticated.Errorf(`run "az login", or give --cloud-config: %w`, err)
		}
	}
	req.Header.Set("Authorization", "Bearer "+l.token.Token)
	return l.failure
}

// Rejected keeps the token: the Azure CLI would only give the same one again.
func (*azLogin) Rejected(*http.Request) {}

func (*azLogin) Identity() string { return "your az login" }
