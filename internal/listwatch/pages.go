package listwatch

import (
	"context"
	"errors"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/tools/pager"

	"github.com/tenure/tenure/internal/gate"
	"github.com/tenure/tenure/internal/weigh"
)

// A page is read and decoded whole, and an object can have over a megabyte. So the first
// page is short, and each later one is sized by the objects of the last.
const (
	firstPage   = 24      // objects
	longestPage = 500     // objects
	pageGrowth  = 8       // the most by which a page's length is multiplied for the next
	pageBytes   = 4 << 20 // the memory that a page's objects should take
	// largestObject is more bytes than etcd stores by default. However small the objects of one
	// page are, those of the next may be this large.
	largestObject = 2 << 20
)

// mostExpiries is how often a list with Options.MaxBytes begins again in pages, when its continue
// token has expired, before it asks for all objects at once.
const mostExpiries = 2

var errLongList = errors.New("the list has more than one page")

// pages reads one list, a page at a time.
type pages[L runtime.Object, I any] struct {
	loop     *loop[L, I]
	priority gate.Request // of the next page
	// onlyIfShort makes list return errLongList instead of asking for a second page.
	onlyIfShort bool
	// admitted is called when the gate has admitted a page's request. It may be nil.
	admitted func()

	items     []I
	version   string
	length    int64 // set only with Options.HeadOnly
	nextLimit int   // the length of the next page
}

// list gives the Sink the whole list. The pager follows continue tokens. If one expires, it
// asks for all objects at once, which no limit can stop, so that is the last resort.
func (p *pages[L, I]) list(ctx context.Context) error {
	p.nextLimit = firstPage
	l := p.loop
	mayBeUnbounded := l.opts.MaxBytes == 0 || l.expiries >= mostExpiries
	lister := pager.New(p.read)
	lister.FullListIfExpired = mayBeUnbounded && !l.opts.OnlyPages
	_, _, err := lister.List(ctx, metav1.ListOptions{})
	if IsExpired(err) {
		l.expiries = min(l.expiries+1, mostExpiries)
	}
	if err != nil {
		return err
	}
	l.expiries = 0
	l.replace(p.items, p.version, p.length)
	return nil
}

// read requests one page for the pager, and keeps its objects. It returns only the continue token,
// because the pager would hold the objects unconverted until the list is complete.
func (p *pages[L, I]) read(ctx context.Context, opts metav1.ListOptions) (runtime.Object, error) {
	if opts.Continue == "" {
		callIfSet(p.loop.opts.Listing)
	}
	var page L
	err := p.loop.request(ctx, p.priority, func(ctx context.Context, _ *request) (err error) {
		callIfSet(p.admitted)
		opts.Limit = p.limitFor(opts)
		page, err = p.loop.listPage(ctx, opts)
		return err
	})
	if err != nil {
		return nil, err
	}
	// Further pages go on with work that the gate has admitted already.
	p.priority.Class = gate.Urgent

	listMeta, err := meta.ListAccessor(page)
	if err != nil {
		return nil, err
	}
	isFirst := opts.Continue == ""
	isLast := listMeta.GetContinue() == ""
	switch {
	case isTable(page):
		return nil, errTable
	case p.loop.opts.HeadOnly:
		p.version = listMeta.GetResourceVersion()
		p.length = p.lengthOf(page, listMeta)
		return &metav1.List{}, nil
	case p.onlyIfShort && !isLast:
		return nil, errLongList
	case isFirst:
		p.items = nil
		p.version = listMeta.GetResourceVersion()
	}
	err = p.keepObjects(page, isFirst, isLast)
	return &metav1.List{ListMeta: metav1.ListMeta{Continue: listMeta.GetContinue()}}, err
}

// lengthOf returns the length of the list that begins with page, or -1 if that is unknown.
func (p *pages[L, I]) lengthOf(page runtime.Object, listMeta metav1.ListInterface) int64 {
	remaining := listMeta.GetRemainingItemCount()
	switch {
	case p.loop.skipsObjects.Load():
		return -1
	case listMeta.GetContinue() == "":
		return int64(meta.LenList(page))
	case remaining != nil:
		return int64(meta.LenList(page)) + *remaining
	}
	return -1
}

// keepObjects adds a page's objects to the list, and sizes the next page by them.
func (p *pages[L, I]) keepObjects(page L, isFirst, isLast bool) error {
	count := 0
	bytes := 1 // never zero, as it is a divisor
	err := meta.EachListItemWithAlloc(page, func(obj runtime.Object) error {
		if !isLast {
			count++
			bytes += weigh.Of(obj)
		}
		if p.loop.selects(obj) {
			p.items = append(p.items, p.loop.sink.Keep(obj))
		}
		return nil
	})
	// Nothing was weighed if this page is the last, or is empty although another follows.
	if count == 0 {
		return err
	}
	p.nextLimit = max(min(count*pageBytes/bytes, count*pageGrowth, p.longest()), 1)
	if shared := p.loop.opts.PageSize; isFirst && shared != nil {
		shared.Store(int32(p.nextLimit)) //nolint:gosec // at most longestPage
	}
	return err
}

// longest returns the most objects to ask for, so that a page of the largest ones stays within
// Options.MaxBytes. It is never less than firstPage.
func (p *pages[L, I]) longest() int {
	if p.loop.opts.MaxBytes == 0 {
		return longestPage
	}
	return int(max(min(p.loop.opts.MaxBytes/largestObject, longestPage), firstPage))
}

// limitFor returns the limit for the page that the pager asks for with opts.
func (p *pages[L, I]) limitFor(opts metav1.ListOptions) int64 {
	l := p.loop
	switch {
	case l.opts.HeadOnly:
		return 1
	case opts.Limit == 0:
		// The pager has fallen back to all objects at once.
		return 0
	case opts.Continue != "":
		return int64(p.nextLimit)
	case l.opts.Small:
		return longestPage
	case !p.onlyIfShort && l.opts.PageSize != nil && l.member.Address().Limiter != nil:
		// Each page costs a token of a rate limit, so the first is sized by the kind's other lists.
		// Otherwise a start would take twice as long where most namespaces have a few objects more
		// than firstPage.
		return int64(max(min(int(l.opts.PageSize.Load()), p.longest()), firstPage))
	}
	return firstPage
}
